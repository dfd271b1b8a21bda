# TLSRoutes, TCPRoutes and BackendTLSPolicies.
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: ours}
spec:
  controllerName: chancery/gateway-controller
---
apiVersion: v1
kind: Secret
metadata: {name: keys}
data:
  tls.crt: {CERTIFICATE}
  tls.key: {KEY}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ca}
data:
  ca.crt: {CERTIFICATE_TEXT}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports: [{name: a, port: 80}, {name: b, port: 81}]
---
apiVersion: v1
kind: Service
metadata: {name: doubtful}
spec:
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: ours
  listeners:
  - {name: pass, protocol: TLS, port: 443, hostname: a.example.com, tls: {mode: Passthrough}}
  - {name: end, protocol: TLS, port: 443, hostname: '*.example.org', tls: {certificateRefs: [{name: keys}]}}
  - {name: tcp, protocol: TCP, port: 5432}
---
# Older, but less specific.
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: wide}
spec:
  parentRefs: [{name: edge, sectionName: pass}]
  hostnames: ['*.example.com']
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
# No policy wraps what is passed through.
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: exact}
spec:
  parentRefs: [{name: edge}]
  hostnames: [a.example.com, b.example.org]
  rules: [{backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: db}
spec:
  parentRefs: [{name: edge, port: 5432}]
  rules: [{backendRefs: [{name: web, port: 81, weight: 4}, {name: doubtful, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: whole}
spec:
  targetRefs: [{group: '', kind: Service, name: web}]
  validation: {hostname: whole.test, wellKnownCACertificates: System}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: port}
spec:
  targetRefs: [{group: '', kind: Service, name: web, sectionName: b}]
  validation: {hostname: port.test, caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}], subjectAltNames: [{type: URI, uri: 'spiffe://test/db'}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: younger}
spec:
  targetRefs: [{group: '', kind: Service, name: web}]
  validation: {hostname: younger.test, caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: broken}
spec:
  targetRefs: [{group: '', kind: Service, name: doubtful}]
  validation: {hostname: broken.test, caCertificateRefs: [{group: example.com, kind: Vault, name: ca}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: aimless}
spec:
  targetRefs: [{group: '', kind: Service, name: missing}]
  validation: {hostname: aimless.test, caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}]}
