# An Istio gateway that splits /reviews 80:20 between two versions, with a time limit and retries.
#
#   chancery apply -f examples/bookinfo.yaml
#   chancery bootstrap --xds 127.0.0.1:18000 --node-id ingress-1 --selector istio=ingressgateway > envoy.yaml
#   envoy -c envoy.yaml
#   curl -H 'Host: bookinfo.example.com' http://127.0.0.1:8080/reviews
#
# It expects version 2 of the service on 127.0.0.1:9082, and version 3 on 127.0.0.1:9083.
apiVersion: networking.istio.io/v1
kind: Gateway
metadata:
  name: bookinfo
spec:
  selector:
    istio: ingressgateway
  servers:
  - port: {number: 8080, name: http, protocol: HTTP}
    bind: 127.0.0.1
    hosts: [bookinfo.example.com]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: reviews
spec:
  hosts: [bookinfo.example.com]
  gateways: [bookinfo]
  http:
  - match:
    - uri: {prefix: /reviews}
    # As in Istio, this turns /reviews/1 into //1, and `apply` warns of it.
    rewrite: {uri: /}
    route:
    - destination: {host: reviews, subset: v2, port: {number: 9080}}
      weight: 80
    - destination: {host: reviews, subset: v3, port: {number: 9080}}
      weight: 20
    timeout: 5s
    retries: {attempts: 3, perTryTimeout: 2s, retryOn: "5xx,connect-failure"}
---
apiVersion: v1
kind: Service
metadata:
  name: reviews
spec:
  selector: {app: reviews}
  ports:
  - {name: http, port: 9080}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: reviews
spec:
  host: reviews
  subsets:
  - {name: v2, labels: {version: v2}}
  - {name: v3, labels: {version: v3}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  name: reviews-v2
spec:
  address: 127.0.0.1
  ports: {http: 9082}
  labels: {app: reviews, version: v2}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  name: reviews-v3
spec:
  address: 127.0.0.1
  ports: {http: 9083}
  labels: {app: reviews, version: v3}
