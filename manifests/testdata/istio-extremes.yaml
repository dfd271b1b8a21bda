# Values at the edge of what is read, all of which Envoy must take.
{apiVersion: v1, kind: Secret, metadata: {name: site}, data: {tls.crt: "{CERTIFICATE}", tls.key: "{KEY}"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: same}, data: {cert: "{CERTIFICATE}", key: "{KEY}"}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  selector: {istio: extremes}
  servers:
  - port: {number: 65535, protocol: HTTPS}
    bind: 127.0.0.1
    hosts: ["*", under_score.example.com]
    tls:
      mode: SIMPLE
      credentialNames: [site, same]
      minProtocolVersion: TLS_AUTO
      maxProtocolVersion: TLSV1_0
      cipherSuites: [
        ECDHE-ECDSA-AES128-GCM-SHA256, ECDHE-RSA-AES128-GCM-SHA256, ECDHE-ECDSA-AES256-GCM-SHA384,
        ECDHE-RSA-AES256-GCM-SHA384, ECDHE-ECDSA-CHACHA20-POLY1305, ECDHE-RSA-CHACHA20-POLY1305,
        ECDHE-ECDSA-AES128-SHA, ECDHE-RSA-AES128-SHA, ECDHE-ECDSA-AES256-SHA, ECDHE-RSA-AES256-SHA,
        AES128-GCM-SHA256, AES256-GCM-SHA384, AES128-SHA, AES256-SHA]
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web}
spec:
  host: web
  subsets:
  - name: least
    trafficPolicy:
      loadBalancer: {warmup: {duration: 1ns, minimumPercent: 0}}
      connectionPool:
        tcp: {connectTimeout: 0s, idleTimeout: 0s, maxConnectionDuration: 1ns, tcpKeepalive: {time: 1ns}}
        http: {maxRetries: 0, maxConcurrentStreams: 1, h2UpgradePolicy: UPGRADE}
      outlierDetection: {interval: 1ns, baseEjectionTime: 0s, consecutive5xxErrors: 0}
      retryBudget: {percent: 0}
      tls: {mode: SIMPLE, insecureSkipVerify: true}
  - name: most
    trafficPolicy:
      loadBalancer: {consistentHash: {httpQueryParameterName: "a b", ringHash: {minimumRingSize: 8388608}}, warmupDurationSecs: 1s}
      connectionPool:
        tcp: {connectTimeout: 9999999h, idleTimeout: 9999999h, tcpKeepalive: {interval: 9999999h}}
        http: {maxRequestsPerConnection: 4294967295, maxConcurrentStreams: 2147483647, useClientProtocol: true}
      outlierDetection: {baseEjectionTime: 9999999h, consecutiveGatewayErrors: 4294967295, minHealthPercent: 100}
  - {name: tiny, trafficPolicy: {loadBalancer: {consistentHash: {useSourceIp: true, maglev: {tableSize: 2}}}}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: all}
spec:
  hosts: [under_score.example.com]
  gateways: [edge]
  http:
  - match: [{uri: {exact: ""}}, {uri: {prefix: "a b?#"}, headers: {host: {exact: ""}, ":path": {regex: "*"}}}]
    timeout: 1ns
    retries: {attempts: 4294967295, perTryTimeout: 9999999h, backoff: 9999999h, retryOn: "100"}
    fault: {delay: {fixedDelay: 1ns}, abort: {grpcStatus: OK, percentage: {value: 0.00001}}}
    corsPolicy: {}
    mirror: {host: web, subset: tiny}
    route: [{destination: {host: web, subset: least}, weight: 16000000}, {destination: {host: web, subset: most}, weight: 1}]
  - {match: [{uri: {exact: /r}}], redirect: {}}
  - {match: [{uri: {exact: /b}}], directResponse: {status: 599, body: {bytes: /w==}}}
  - match: [{uri: {prefix: ""}}]
    rewrite: {uriRegexRewrite: {match: a, rewrite: '\0\\'}}
    headers:
      request: {set: {x-empty: "", x-joined: "%%%PROTOCOL%%REQ(a#b|c')%%%"}}
      response:
        add:
          x-all: >-
            %DOWNSTREAM_DIRECT_REMOTE_ADDRESS% %DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%
            %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT% %DOWNSTREAM_LOCAL_PORT%
            %DOWNSTREAM_PEER_CERT% %DOWNSTREAM_PEER_DNS_SAN% %DOWNSTREAM_PEER_FINGERPRINT_1%
            %DOWNSTREAM_PEER_FINGERPRINT_256% %DOWNSTREAM_PEER_ISSUER% %DOWNSTREAM_PEER_SERIAL%
            %DOWNSTREAM_PEER_SUBJECT% %DOWNSTREAM_PEER_URI_SAN% %DOWNSTREAM_REMOTE_ADDRESS%
            %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% %DOWNSTREAM_REMOTE_PORT% %DOWNSTREAM_TLS_CIPHER%
            %DOWNSTREAM_TLS_VERSION% %HOSTNAME% %PROTOCOL% %REQUESTED_SERVER_NAME% %RESPONSE_CODE%
            %RESPONSE_CODE_DETAILS% %RESPONSE_FLAGS% %ROUTE_NAME% %START_TIME% %UPSTREAM_CLUSTER% %UPSTREAM_HOST%
            %UPSTREAM_REMOTE_ADDRESS% %RESP(:status)%
    route: [{destination: {host: web}}]
