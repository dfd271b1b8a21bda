# Precedence, a redirect, a mirror and gRPC on one Gateway. docs/gateway-api.md asks it where requests go:
#
#   chancery explain -f examples/gateway-api-rules.yaml --gateway default/edge http://shop.example.com:10081/cart/7
#
# To carry traffic, each Service also needs an EndpointSlice, as in gateway-api.yaml.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: { name: chancery }
spec:
  controllerName: chancery/gateway-controller
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: { name: edge }
spec:
  gatewayClassName: chancery
  addresses: [{ value: 127.0.0.1 }]
  listeners:
    - { name: http, protocol: HTTP, port: 10081 }
---
# Without hostnames it gets what no route for a more specific hostname takes.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: { name: elsewhere }
spec:
  parentRefs: [{ name: edge }]
  rules:
    - filters:
        - type: RequestRedirect
          requestRedirect: { scheme: https, hostname: www.example.com }
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: { name: cart }
spec:
  parentRefs: [{ name: edge }]
  hostnames: [shop.example.com]
  rules:
    - matches: [{ path: { value: /cart } }]
      filters:
        - type: URLRewrite
          urlRewrite:
            path: { type: ReplacePrefixMatch, replacePrefixMatch: / }
        - type: RequestMirror
          requestMirror: { backendRef: { name: cart-next, port: 80 }, percent: 10 }
      timeouts: { request: 5s }
      backendRefs: [{ name: cart, port: 80 }]
    # Written second, but its header makes it the closer match.
    - matches: [{ path: { value: /cart }, headers: [{ name: canary, value: "yes" }] }]
      backendRefs: [{ name: cart-next, port: 80 }]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: { name: cart }
spec:
  parentRefs: [{ name: edge }]
  hostnames: [rpc.example.com]
  rules:
    - matches: [{ method: { service: shop.Cart } }]
      backendRefs: [{ name: cart, port: 80 }]
---
apiVersion: v1
kind: Service
metadata: { name: cart }
spec:
  ports: [{ port: 80 }]
---
apiVersion: v1
kind: Service
metadata: { name: cart-next }
spec:
  ports: [{ port: 80 }]
