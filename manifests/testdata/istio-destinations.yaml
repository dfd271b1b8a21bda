# Traffic policies, whose rules count, and every resolution.
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: istio-system}
spec:
  selector: {istio: ingressgateway}
  servers: [{port: {number: 8080, name: http, protocol: HTTP}, bind: 127.0.0.1, hosts: ["*"]}]
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: stranger}
spec:
  selector: {istio: ingressgateway}
  servers: [{port: {number: 8081, name: http, protocol: HTTP}, bind: 127.0.0.1, hosts: ["*"]}]
---
{apiVersion: v1, kind: Secret, metadata: {name: client}, data: {tls.crt: "{CERTIFICATE}", tls.key: "{KEY}", ca.crt: "{CERTIFICATE}"}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}, {name: api, appProtocol: kubernetes.io/h2c, port: 81}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: plain}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: localhost}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web, namespace: stranger}
spec:
  host: web.default.svc.cluster.local
  trafficPolicy: {loadBalancer: {simple: RANDOM}}
  subsets: [{name: theirs, labels: {version: v9}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: defaults, namespace: istio-system}
spec: {host: "*.local", trafficPolicy: {connectionPool: {tcp: {connectTimeout: 1s}}}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web}
spec:
  host: web
  exportTo: [., istio-system]
  trafficPolicy:
    loadBalancer: {simple: ROUND_ROBIN, warmup: {duration: 30s, minimumPercent: 5, aggression: 1.5}, localityLbSetting: {enabled: true}}
    connectionPool:
      tcp: {maxConnections: 100, connectTimeout: 30ms, maxConnectionDuration: 1h, tcpKeepalive: {time: 7200s, interval: 75s, probes: 3}}
      http: {http1MaxPendingRequests: 10, http2MaxRequests: 1000, maxRequestsPerConnection: 10, maxRetries: 4, idleTimeout: 1m, maxConcurrentStreams: 50, h2UpgradePolicy: UPGRADE}
    outlierDetection: {consecutive5xxErrors: 0, consecutiveGatewayErrors: 7, splitExternalLocalOriginErrors: true, interval: 5m, baseEjectionTime: 15m, maxEjectionPercent: 50, minHealthPercent: 30}
    retryBudget: {percent: 10}
    portLevelSettings:
    - port: {number: 81}
      loadBalancer: {consistentHash: {httpHeaderName: X-User, maglev: {tableSize: 251}}}
      tls: {mode: MUTUAL, credentialName: client, sni: api.example.com, subjectAltNames: [api.example.com]}
  subsets:
  - name: sticky
    labels: {version: v1}
    trafficPolicy:
      loadBalancer: {consistentHash: {httpCookie: {name: user, ttl: 0s, attributes: [{name: Secure}, {name: SameSite, value: Strict}]}, ringHash: {minimumRingSize: 64}}}
      connectionPool: {http: {useClientProtocol: true}}
      outlierDetection: {}
  - {name: meshed, trafficPolicy: {tls: {mode: MUTUAL, credentialName: lost}}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web-too}
spec:
  host: web.default.svc.cluster.local
  subsets: [{name: sticky, labels: {version: v2}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: for-some}
spec: {host: plain, workloadSelector: {matchLabels: {app: a}}, trafficPolicy: {loadBalancer: {simple: RANDOM}}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: orphan}
spec: {host: gone, trafficPolicy: {tls: {mode: SIMPLE, credentialName: gone}}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: by-dns}
spec:
  hosts: [dns.example.com]
  resolution: DNS
  ports: [{number: 80, name: http, protocol: HTTP, targetPort: 443}]
  endpoints: [{address: localhost, weight: 2}, {address: 127.0.0.2, ports: {http: 8443}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: by-dns}
spec: {host: dns.example.com, trafficPolicy: {tls: {mode: SIMPLE}}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: first-of-dns}
spec: {hosts: [localhost], resolution: DNS_ROUND_ROBIN, ports: [{number: 80, name: http, protocol: HTTP}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: unresolved}
spec: {hosts: [none.example.com], ports: [{number: 80, name: http, protocol: HTTP}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: private}
spec: {hosts: [private.example.com], exportTo: [.], resolution: STATIC, ports: [{number: 80, name: http}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: all}
spec:
  hosts: ["*"]
  gateways: [istio-system/edge]
  http:
  - {match: [{uri: {exact: /80}}], route: [{destination: {host: web, port: {number: 80}}}]}
  - {match: [{uri: {exact: /81}}], route: [{destination: {host: web, port: {number: 81}}}]}
  - {match: [{uri: {exact: /sticky}}], route: [{destination: {host: web, port: {number: 80}, subset: sticky}}]}
  - {match: [{uri: {exact: /meshed}}], route: [{destination: {host: web, port: {number: 80}, subset: meshed}}]}
  - {match: [{uri: {exact: /theirs}}], route: [{destination: {host: web, port: {number: 80}, subset: theirs}}]}
  - {match: [{uri: {exact: /plain}}], route: [{destination: {host: plain}}]}
  - {match: [{uri: {exact: /alias}}], route: [{destination: {host: alias, port: {number: 9}}}]}
  - {match: [{uri: {exact: /dns}}], route: [{destination: {host: dns.example.com}}]}
  - {match: [{uri: {exact: /first}}], route: [{destination: {host: localhost}}]}
  - {match: [{uri: {exact: /none}}], route: [{destination: {host: none.example.com}}]}
  - {match: [{uri: {exact: /private}}], route: [{destination: {host: private.example.com}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: theirs, namespace: stranger}
spec: {hosts: ["*"], gateways: [edge], http: [{route: [{destination: {host: web.default.svc.cluster.local, port: {number: 80}}}]}]}
