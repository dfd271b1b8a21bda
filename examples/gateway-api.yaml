# A Gateway on 127.0.0.1:10080, and a route that splits /api between two versions of a service.
#
#   chancery apply -f examples/gateway-api.yaml
#   chancery bootstrap --node-id edge-1 --gateway infra/edge > envoy.yaml && envoy -c envoy.yaml
#   curl -H 'Host: shop.example.com' http://127.0.0.1:10080/api/items
#
# It expects the two versions on 127.0.0.1:8001 and 127.0.0.1:8002.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: chancery
spec:
  controllerName: chancery/gateway-controller
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: edge
  namespace: infra
spec:
  gatewayClassName: chancery
  addresses:
  - value: 127.0.0.1
  listeners:
  - name: http
    protocol: HTTP
    port: 10080
    allowedRoutes:
      namespaces:
        from: All
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: cart
  namespace: shop
spec:
  parentRefs:
  - name: edge
    namespace: infra
  hostnames:
  - shop.example.com
  rules:
  - matches:
    - path:
        type: PathPrefix
        value: /api
    filters:
    - type: URLRewrite
      urlRewrite:
        path:
          type: ReplacePrefixMatch
          replacePrefixMatch: /v2
    timeouts:
      request: 5s
    backendRefs:
    - name: cart
      port: 80
      weight: 80
    - name: cart-next
      port: 80
      weight: 20
---
apiVersion: v1
kind: Service
metadata:
  name: cart
  namespace: shop
spec:
  ports:
  - name: http
    port: 80
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: cart
  namespace: shop
  labels:
    kubernetes.io/service-name: cart
addressType: IPv4
ports:
- name: http
  port: 8001
endpoints:
- addresses:
  - 127.0.0.1
---
apiVersion: v1
kind: Service
metadata:
  name: cart-next
  namespace: shop
spec:
  ports:
  - name: http
    port: 80
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: cart-next
  namespace: shop
  labels:
    kubernetes.io/service-name: cart-next
addressType: IPv4
ports:
- name: http
  port: 8002
endpoints:
- addresses:
  - 127.0.0.1
