# A pattern matches this layer, so it can only add its own clusters and virtual hosts.

name: teams/search
layer: true

resources:
  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: web
    virtual_hosts:
      - name: search
        domains: [search.example.com]
        routes:
          - match: { prefix: / }
            route: { cluster: search, timeout: 5s }

  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: search
    connect_timeout: 1s
    load_assignment:
      cluster_name: search
      endpoints:
        - lb_endpoints:
            - endpoint:
                address:
                  socket_address: { address: 127.0.0.1, port_value: 8082 }
