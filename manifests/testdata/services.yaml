# Services and their hosts, as a cluster prints them.
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop, uid: 5c1e, resourceVersion: "71"}
spec:
  clusterIP: 10.96.0.10
  clusterIPs: [10.96.0.10, "fd00::10"]
  internalTrafficPolicy: Cluster
  ipFamilies: [IPv4, IPv6]
  ipFamilyPolicy: PreferDualStack
  ports:
  - {name: http, port: 80, protocol: TCP, targetPort: web, nodePort: 30080}
  - {name: admin, port: 81, protocol: TCP, targetPort: 9000}
  - {name: quic, port: 80, protocol: UDP}
  selector: {app: web}
  sessionAffinity: None
  type: NodePort
status: {loadBalancer: {}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-a, generateName: web-, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080, protocol: TCP}]
endpoints:
- addresses: [127.0.1.2]
  conditions: {ready: true, serving: true, terminating: false}
  nodeName: node-1
  zone: east
  targetRef: {kind: Pod, name: web-2, namespace: shop, uid: 77aa}
- {addresses: [127.0.1.1, 127.0.1.100], zone: east, targetRef: {kind: Pod, name: web-1}}
- {addresses: [127.0.1.3], conditions: {ready: false}}
- {addresses: [127.0.1.4], conditions: {ready: false, serving: true, terminating: true}, targetRef: {kind: Pod, name: web-4}}
---
# Repeats a host, as slices do while they are rebalanced.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-b, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [127.0.1.1], zone: west}, {addresses: [127.0.1.5], zone: west}]
---
# The second address of a Pod that has one above.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-v6, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv6
ports: [{name: http, port: 8080}]
endpoints: [{addresses: ["::1"], targetRef: {kind: Pod, name: web-1}}]
---
apiVersion: v1
kind: Pod
metadata: {name: web-1, namespace: shop, labels: {version: v1}}
spec: {containers: [{name: web, image: web}]}
---
{apiVersion: v1, kind: Pod, metadata: {name: web-4, namespace: shop, labels: {version: old}}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: machine, namespace: shop, labels: {version: vm}}
spec: {address: 127.0.2.1, labels: {app: web}, ports: {web: 8081}, weight: 3, locality: eu/north/rack}
---
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: named, namespace: shop}
spec: {address: vm.example.com, labels: {app: web}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: web, namespace: shop}
spec:
  host: web
  subsets:
  - {name: v1, labels: {version: v1}}
  - {name: old, labels: {version: old}}
  - {name: none, labels: {version: v9}}
---
apiVersion: v1
kind: Service
metadata: {name: empty}
spec: {clusterIP: None, sessionAffinity: ClientIP, ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: empty, labels: {kubernetes.io/service-name: empty}}
addressType: IPv4
endpoints: null
ports: null
---
{apiVersion: v1, kind: Service, metadata: {name: misnamed}, spec: {ports: [{name: http, port: 80}]}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: misnamed, labels: {kubernetes.io/service-name: misnamed}}
addressType: IPv6
endpoints: [{addresses: ["::1"]}]
ports: [{name: web, port: 80}]
---
{apiVersion: v1, kind: Service, metadata: {name: alone}, spec: {ports: [{port: 80}]}}
---
apiVersion: networking.istio.io/v1beta1
kind: ServiceEntry
metadata: {name: billing}
spec:
  hosts: [billing.example.com, web.shop.svc.cluster.local]
  resolution: STATIC
  ports: [{number: 80, name: http, protocol: HTTP, targetPort: 8000}]
  endpoints: [{address: 127.0.3.1}, {address: "::1", ports: {http: 8001}}, {address: "unix:///run/billing"}]
---
apiVersion: networking.istio.io/v1alpha3
kind: ServiceEntry
metadata: {name: billing, namespace: shop}
spec:
  hosts: [billing.example.com]
  resolution: STATIC
  ports: [{number: 80, name: web, protocol: HTTP}]
  workloadSelector: {labels: {app: web, version: vm}}
