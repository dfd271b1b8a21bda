# Every part of an HTTP rule, at a gateway.
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  selector: {istio: ingressgateway}
  servers: [{port: {number: 8080, name: http, protocol: HTTP}, bind: 127.0.0.1, hosts: ["*.example.com"]}]
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: http, port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: two}, spec: {ports: [{name: grpc-api, port: 8080}, {name: b, port: 81}]}}
---
apiVersion: networking.istio.io/v1beta1
kind: VirtualService
metadata: {name: all}
spec:
  hosts: [All.example.com]
  gateways: [edge]
  http:
  - match:
    - uri: {exact: /Exact}
      ignoreUriCase: true
      method: {regex: GET|HEAD}
      scheme: {exact: http}
      authority: {prefix: all.}
      headers: {X-User: {exact: ann}, x-any: {}, cookie: {regex: ".*beta=1.*"}}
      withoutHeaders: {x-bot: {}, x-tier: {prefix: free}}
      queryParams: {page: {regex: '\d+'}, debug: {prefix: ""}}
      port: 8080
      gateways: [default/edge]
    - {uri: {prefix: /other-port}, port: 9}
    - {uri: {prefix: /mesh-only}, gateways: [mesh]}
    route: [{destination: {host: two}}]
    retries: {attempts: 0}
  - match: [{uri: {prefix: /strip/}}, {uri: {prefix: /strip}}]
    rewrite: {uri: /, authority: "inner:81"}
    timeout: 1m30s
    retries: {attempts: 4, perTryTimeout: 0.5s, retryOn: "reset, 503", backoff: 10ms, retryIgnorePreviousHosts: false, retryRemoteLocalities: true}
    route: [{destination: {host: web}, weight: 0}]
  - match: [{uri: {regex: "/v[0-9]+/.*"}}]
    rewrite: {uriRegexRewrite: {match: "^/v([0-9]+)/(.*)$", rewrite: '/\2/\1'}}
    headers:
      request: {set: {x-from: "%DOWNSTREAM_REMOTE_ADDRESS% %REQ(:path)% 100%%"}, add: {x-more: "1"}, remove: [X-Secret]}
      response: {set: {x-served: edge}}
    route:
    - {destination: {host: web}, weight: 3, headers: {request: {set: {Host: web.internal}}}}
    - {destination: {host: two.default.svc.cluster.local, port: {number: 81}}, weight: 1, headers: {response: {add: {x-two: "yes"}}}}
    - {destination: {host: unused}, weight: 0}
  - match: [{uri: {prefix: /faulty}}]
    fault: {delay: {fixedDelay: 2s, percentage: {value: 0.1}}, abort: {grpcStatus: UNAVAILABLE, percentage: {value: 50}}}
    mirror: {host: two, port: {number: 81}}
    mirrorPercentage: {value: 12.5}
    mirrors: [{destination: {host: web}}]
    corsPolicy:
      allowOrigins: [{exact: "https://a.example"}, {regex: "https://.*\\.b\\.example"}, {exact: "*"}]
      allowMethods: [GET, POST]
      allowHeaders: [x-token]
      exposeHeaders: [x-served]
      maxAge: 24h
      allowCredentials: true
    route: [{destination: {host: web}}]
  - match: [{uri: {exact: /moved}}]
    redirect: {uri: /here, authority: new.example.com}
  - match: [{uri: {exact: /secure}}]
    redirect: {scheme: https, derivePort: FROM_REQUEST_PORT, redirectCode: 308}
  - match: [{uri: {exact: /teapot}}]
    directResponse: {status: 418, body: {string: short and stout}}
  - match: [{uri: {prefix: /team}, headers: {x-team: {exact: a}}}]
    timeout: 3s
    headers: {request: {set: {x-root: "1", x-both: root}}}
    delegate: {name: team, namespace: team}
  - match: [{uri: {prefix: /lost}}]
    delegate: {name: lost}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: team, namespace: team}
spec:
  http:
  - {match: [{uri: {prefix: /team/docs}}, {uri: {prefix: /admin}}], directResponse: {status: 204}}
  - {headers: {request: {set: {x-both: team}}}, route: [{destination: {host: web.default.svc.cluster.local}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: idle, namespace: team}
spec: {http: [{directResponse: {status: 204}}]}
---
# Several for one host: the oldest first, and its catch-all last.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: z-older}
spec:
  hosts: [shared.example.com]
  gateways: [edge]
  http: [{match: [{uri: {prefix: /api}}], directResponse: {status: 201}}, {directResponse: {status: 202}}]
---
apiVersion: networking.istio.io/v1alpha3
kind: VirtualService
metadata: {name: a-newer, namespace: team}
spec:
  hosts: [shared.example.com, elsewhere.org]
  gateways: [edge.default.svc.cluster.local]
  http: [{match: [{uri: {prefix: /api/v1}}, {uri: {prefix: /docs}}], directResponse: {status: 203}}]
---
# Everything that a destination can lack.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: lacking}
spec:
  hosts: [lacking.example.com]
  gateways: [edge, gone]
  http:
  - {match: [{uri: {prefix: /a}}], rewrite: {uri: /}, route: [{destination: {host: nothing}}]}
  - {match: [{uri: {prefix: /b}}], route: [{destination: {host: web.default}}]}
  - {match: [{uri: {prefix: /c}}], route: [{destination: {host: web, subset: v1}}]}
  - {match: [{uri: {prefix: /d}}], route: [{destination: {host: web, port: {number: 81}}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: wrong-host}
spec: {hosts: [example.org], gateways: [edge], http: [{route: [{destination: {host: two}}]}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: private, namespace: team}
spec: {hosts: [p.example.com], exportTo: [.], gateways: [default/edge], http: [{directResponse: {status: 200}}]}
