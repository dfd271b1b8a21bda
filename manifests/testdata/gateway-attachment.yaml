# Which routes attach to which listeners, and under which hostnames.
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
metadata: {name: web, namespace: team}
spec:
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: ours
  defaultScope: All
  listeners:
  - {name: any, protocol: HTTP, port: 80}
  - name: shop
    protocol: HTTP
    port: 80
    hostname: '*.shop.test'
    allowedRoutes:
      namespaces:
        from: Selector
        selector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [default, team]}]}
---
# Requests that a narrower hostname does not route fall through to this.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: fallback}
spec:
  parentRefs: [{name: edge}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: cart, namespace: team}
spec:
  parentRefs: [{name: edge, namespace: default}]
  hostnames: [cart.shop.test, other.test]
  rules: [{matches: [{path: {value: /cart}}], backendRefs: [{name: web, port: 80}]}]
---
# It counts once.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: twice}
spec:
  parentRefs: [{name: edge, sectionName: any}, {name: edge, port: 80}]
  hostnames: [twice.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
# The other listener owns this host.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: misplaced}
spec:
  parentRefs: [{name: edge, sectionName: any}]
  hostnames: [pay.shop.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
# The older HTTPRoute keeps the hostname.
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: rival}
spec:
  parentRefs: [{name: edge}]
  hostnames: [twice.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: by-default}
spec:
  useDefaultGateways: All
  hostnames: [rpc.test]
  rules: [{matches: [{method: {method: Get}}], backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: outside, namespace: stranger}
spec:
  parentRefs: [{name: edge, namespace: default}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: wrong-kind}
spec:
  parentRefs: [{name: edge}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: lost}
spec:
  parentRefs: [{name: edge, sectionName: shop}, {name: edge, port: 81}, {name: gone}, {kind: ListenerSet, name: more}]
  hostnames: [shop.test]
  rules: [{backendRefs: [{name: web, port: 80}]}]
