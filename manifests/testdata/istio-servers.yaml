# Every kind of server, and several Gateways on one proxy.
# wanted: @selector/istio=edge,zone=a
# wanted: @selector/istio=unknown
apiVersion: v1
kind: Secret
metadata: {name: shop}
data: {tls.crt: "{CERTIFICATE}", tls.key: "{KEY}"}
---
{apiVersion: v1, kind: Secret, metadata: {name: shop-cacert}, data: {cacert: "{CERTIFICATE}"}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{name: tcp, port: 5432}]}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: first}
spec:
  selector: {istio: edge}
  servers:
  - {port: {number: 8080, name: http, protocol: http}, bind: 127.0.0.1, hosts: [./shop.example.com], tls: {httpsRedirect: true}}
  - port: {number: 8443, name: https, protocol: HTTPS}
    bind: 127.0.0.1
    hosts: [./shop.example.com]
    tls: {mode: SIMPLE, credentialName: shop, minProtocolVersion: TLSV1_2, cipherSuites: [ECDHE-ECDSA-AES128-GCM-SHA256, DHE-RSA-AES128-SHA]}
  - port: {number: 8443, name: mutual, protocol: HTTPS}
    bind: 127.0.0.1
    hosts: [admin.example.com]
    tls: {mode: MUTUAL, credentialName: shop, subjectAltNames: ["spiffe://example.com/admin", ops.example.com]}
  - {port: {number: 8443, name: passed, protocol: TLS}, bind: 127.0.0.1, hosts: ["*.db.example.com"], tls: {mode: PASSTHROUGH}}
  - {port: {number: 8443, name: ended, protocol: TLS}, bind: 127.0.0.1, hosts: [sql.example.com], tls: {mode: SIMPLE, credentialName: shop}}
  - {port: {number: 8443, name: lost, protocol: HTTPS}, bind: 127.0.0.1, hosts: [lost.example.com], tls: {mode: SIMPLE, credentialName: lost}}
  - {port: {number: 8443, name: mesh, protocol: HTTPS}, bind: 127.0.0.1, hosts: [mesh.example.com], tls: {mode: SIMPLE, credentialName: lost}}
  - {port: {number: 8432, name: tcp, protocol: TCP}, bind: 127.0.0.1, hosts: [sql.example.com]}
  - {port: {number: 8053, name: dns, protocol: UDP}, hosts: ["*"]}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: second, namespace: team}
spec:
  selector: {istio: edge}
  servers:
  - {port: {number: 8080, name: http, protocol: HTTP2}, bind: 127.0.0.1, hosts: ["team/*"]}
  - {port: {number: 8432, name: clash, protocol: HTTP}, bind: 127.0.0.1, hosts: ["*"]}
  - {port: {number: 8443, name: https, protocol: HTTPS}, bind: 127.0.0.1, hosts: [shop.example.com, "*"], tls: {mode: SIMPLE, credentialName: shop}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: zonal}
spec:
  selector: {zone: a}
  servers:
  - {port: {number: 8080, name: http, protocol: HTTP}, bind: 127.0.0.2, hosts: ["*"]}
  - port: {number: 9443, name: files, protocol: HTTPS}
    bind: 127.0.0.1
    hosts: ["*"]
    tls: {mode: OPTIONAL_MUTUAL, serverCertificate: /etc/certs/tls.crt, privateKey: /etc/certs/tls.key, caCertificates: /etc/certs/ca.crt}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop}
spec: {hosts: [shop.example.com, admin.example.com], gateways: [first], http: [{directResponse: {status: 200}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: lost}
spec: {hosts: [lost.example.com], gateways: [first], http: [{directResponse: {status: 200}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: db}
spec:
  hosts: [sql.example.com, "*.db.example.com"]
  gateways: [first]
  tls:
  - {match: [{sniHosts: [a.db.example.com, b.db.example.com]}], route: [{destination: {host: db}}]}
  - {match: [{sniHosts: [b.db.example.com, "*.db.example.com"]}], route: [{destination: {host: db}, weight: 9}, {destination: {host: gone}, weight: 1}]}
  tcp:
  - {match: [{port: 8432}, {port: 8443}], route: [{destination: {host: db}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: intruder, namespace: team}
spec: {hosts: [shop.example.com], gateways: [default/first], http: [{directResponse: {status: 200}}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: team, namespace: team}
spec: {hosts: ["*"], gateways: [second], http: [{directResponse: {status: 200}}]}
