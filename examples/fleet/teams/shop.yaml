# A pattern matches this layer, so it can only add its own clusters and virtual hosts.

name: teams/shop
layer: true

resources:
  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: web
    virtual_hosts:
      - name: shop
        domains: [shop.example.com]
        routes:
          - match: { prefix: / }
            route: { cluster: shop, timeout: 5s }

  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: shop
    connect_timeout: 1s
    load_assignment:
      cluster_name: shop
      endpoints:
        - lb_endpoints:
            - endpoint:
                address:
                  socket_address: { address: 127.0.0.1, port_value: 8081 }
