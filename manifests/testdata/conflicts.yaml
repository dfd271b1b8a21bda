# Routes that are valid one by one.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: chancery}
spec: {controllerName: chancery/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: chancery
  listeners: [{name: shop, port: 80, protocol: HTTP, hostname: shop.example.com}]
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: ingress}
spec:
  selector: {istio: ingressgateway}
  servers: [{port: {number: 80, name: http, protocol: HTTP}, hosts: ["*"]}]
---
# It has its host from the listener, and shares it with the VirtualService.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: older}
spec:
  parentRefs: [{name: edge}]
  rules: [{matches: [{path: {value: /cart}}]}]
---
# The first rule is hidden by the older route. The second is more specific, and comes before both.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: younger}
spec:
  parentRefs: [{name: edge}]
  rules: [{matches: [{path: {value: /cart/}}]}, {matches: [{path: {value: /cart}, method: POST}]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: api}
spec:
  gateways: [ingress]
  hosts: [shop.example.com]
  http: [{match: [{uri: {prefix: /api}}], directResponse: {status: 200}}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: api-v1}
spec:
  gateways: [ingress]
  hosts: [shop.example.com]
  http: [{match: [{uri: {prefix: /api/v1}}], directResponse: {status: 201}}]
---
# These two conflict although their Service is in another file.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: reviews}
spec:
  parentRefs: [{group: "", kind: Service, name: reviews}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: reviews}
spec:
  hosts: [reviews]
  http: [{directResponse: {status: 200}}]
