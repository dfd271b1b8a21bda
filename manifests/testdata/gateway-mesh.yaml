# Routes whose parent is a Service.
# wanted: @sidecar/bystander
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports: [{name: http, port: 80}, {name: http-admin, port: 81}, {name: grpc, port: 82}]
---
apiVersion: v1
kind: Service
metadata: {name: next, namespace: other}
spec:
  ports: [{name: http, port: 80}]
---
# It needs no ReferenceGrant.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: all-ports}
spec:
  parentRefs: [{group: '', kind: Service, name: web}]
  hostnames: [ignored.test]
  rules: [{backendRefs: [{name: next, namespace: other, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: admin}
spec:
  parentRefs: [{group: '', kind: Service, name: web, sectionName: http-admin}]
  rules: [{matches: [{path: {value: /old}}], filters: [{type: RequestRedirect, requestRedirect: {hostname: new.test}}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: outranked}
spec:
  parentRefs: [{group: '', kind: Service, name: web, port: 82}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: rpc}
spec:
  parentRefs: [{group: '', kind: Service, name: web, port: 82}]
  rules: [{backendRefs: [{name: web, port: 82}]}]
---
# Only for the sidecars of its own namespace.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: consumer, namespace: client}
spec:
  parentRefs: [{group: '', kind: Service, name: web, namespace: default, port: 80}]
  rules: [{timeouts: {request: 1s}, backendRefs: [{name: web, namespace: default, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: lost}
spec:
  parentRefs: [{group: '', kind: Service, name: web, port: 99}, {group: '', kind: Service, name: gone}, {kind: Service, name: web}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: bytes}
spec:
  parentRefs: [{group: '', kind: Service, name: web}]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: 10.0.0.1
  ports: [{name: tcp, port: 5432}, {name: tls, port: 5433}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: older}
spec:
  parentRefs: [{group: '', kind: Service, name: db}]
  rules: [{backendRefs: [{name: db, port: 5432}, {name: db, port: 5433}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: newer}
spec:
  parentRefs: [{group: '', kind: Service, name: db}]
  rules: [{backendRefs: [{name: db, port: 5432}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: replica}
spec:
  parentRefs: [{group: '', kind: Service, name: db, port: 5433}]
  hostnames: [replica.test]
  rules: [{backendRefs: [{name: db, port: 5432}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: not-http}
spec:
  parentRefs: [{group: '', kind: Service, name: db}]
  rules: [{backendRefs: [{name: db, port: 5432}]}]
