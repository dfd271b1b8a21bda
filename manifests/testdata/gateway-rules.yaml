# Matches and filters, and rules that cannot be served.
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: ours}
spec:
  controllerName: chancery/gateway-controller
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: canary}
spec:
  ports: [{port: 80, appProtocol: kubernetes.io/h2c}]
---
apiVersion: v1
kind: Service
metadata: {name: secure}
spec:
  ports: [{port: 443, appProtocol: https}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: ours
  listeners: [{name: http, protocol: HTTP, port: 8080}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: rules}
spec:
  parentRefs: [{name: edge}]
  rules:
  - matches: [{path: {value: /split/}}]
    filters:
    - {type: URLRewrite, urlRewrite: {hostname: inner.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}
    - {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: A, value: '1'}, {name: a, value: '2'}], remove: [B]}}
    backendRefs:
    - {name: web, port: 80, weight: 6}
    - {name: canary, port: 80, weight: 3, filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: C, value: '3'}]}}]}
    - {name: web, namespace: other, port: 80}
  - matches:
    - path: {type: RegularExpression, value: '/id/[0-9]+'}
      method: PUT
      headers: [{name: Version, value: one}, {name: version, value: two}]
      queryParams: [{name: q, type: RegularExpression, value: a+}]
    - path: {type: Exact, value: /exact}
    filters:
    - {type: RequestMirror, requestMirror: {backendRef: {name: canary, port: 80}, fraction: {numerator: 1, denominator: 3}}}
    - {type: RequestMirror, requestMirror: {backendRef: {name: missing, port: 80}}}
    timeouts: {request: 1m30s, backendRequest: 500ms}
    retry: {codes: [503], backoff: 100ms}
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /cors}}]
    filters:
    - type: CORS
      cors: {allowOrigins: ['https://*.A.test:443', 'http://b.test:8080'], allowCredentials: true, exposeHeaders: ['*']}
    timeouts: {backendRequest: 2s}
    sessionPersistence: {idleTimeout: 1m, absoluteTimeout: 1h}
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /moved}}]
    filters: [{type: RequestRedirect, requestRedirect: {hostname: new.test}}]
  - matches: [{path: {value: /secure}}]
    backendRefs: [{name: secure, port: 443}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: guarded}
spec:
  parentRefs: [{name: edge}]
  rules:
  - matches: [{path: {value: /private}}]
    filters: [{type: ExternalAuth, externalAuth: {protocol: HTTP, http: {}, backendRef: {name: web, port: 80}}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /staff}}]
    filters:
    - type: ExternalAuth
      externalAuth: {protocol: GRPC, grpc: {allowedHeaders: [X-Badge]}, forwardBody: {maxSize: 9}, backendRef: {name: web, port: 80}}
    sessionPersistence: {type: Header, sessionName: X-Desk}
    backendRefs: [{name: web, port: 80}, {name: canary, port: 80}]
  - matches: [{path: {value: /twice}}]
    filters: &guard [{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: web, port: 80}}}]
    backendRefs: [{name: web, port: 80, filters: *guard}]
  - matches: [{path: {value: /shared}}]
    backendRefs:
    - {name: web, port: 80}
    - {name: canary, port: 80, filters: [{type: RequestRedirect, requestRedirect: {}}]}
    - {name: web, port: 80, weight: 0, filters: [{type: CORS, cors: {}}]}
  - matches: [{path: {value: /dropped}}]
    filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [':status']}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: unusable}
spec:
  parentRefs: [{name: edge}]
  rules: [{matches: [{path: {type: RegularExpression, value: '('}}]}]
