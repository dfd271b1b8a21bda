# What sidecars get, and who gets a host that several claim.
# wanted: @sidecar/bystander
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {clusterIP: 127.0.9.1, ports: [{name: http, port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: api, namespace: shop}, spec: {clusterIP: None, ports: [{name: grpc, port: 9000}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop}, spec: {clusterIPs: [127.0.9.2, "::1"], ports: [{port: 5432}]}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: outside, namespace: shop}
spec: {hosts: ["*.example.org"], ports: [{number: 443, name: tls, protocol: TLS}, {number: 15001, name: loop, protocol: TCP}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: squatter, namespace: shop}
spec: {hosts: [a.example.com], exportTo: [.], addresses: [127.0.9.2, 127.0.10.7/24], ports: [{number: 5432, name: tcp, protocol: TCP}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: older, namespace: shop}
spec:
  hosts: [web, web.shop.svc.cluster.local, invented.example.com]
  http:
  - {match: [{sourceNamespace: shop}], directResponse: {status: 201}}
  - {match: [{uri: {prefix: /old}}], route: [{destination: {host: web}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: newer, namespace: shop}
spec: {hosts: [web], gateways: [mesh], http: [{directResponse: {status: 202}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: both, namespace: shop}
spec:
  parentRefs: [{group: "", kind: Service, name: web}, {group: "", kind: Service, name: api, port: 9000}]
  rules: [{backendRefs: [{name: api, port: 9000}]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: late, namespace: shop}
spec: {hosts: [api], http: [{directResponse: {status: 203}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: consumer, namespace: buyer}
spec:
  parentRefs: [{group: "", kind: Service, name: web, namespace: shop}]
  rules: [{backendRefs: [{name: web, namespace: shop, port: 80}], timeouts: {request: 1s}}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: streams, namespace: shop}
spec:
  hosts: [db, "*.example.org"]
  tls: [{match: [{sniHosts: [db.example.org], port: 443}], route: [{destination: {host: db}}]}]
  tcp:
  - {match: [{port: 5432}], route: [{destination: {host: db}, weight: 1}, {destination: {host: gone}, weight: 1}]}
  - {match: [{port: 5432}], route: [{destination: {host: db}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: nowhere, namespace: shop}
spec: {hosts: [gone, web.shop], http: [{route: [{destination: {host: web, subset: v1}}]}]}
