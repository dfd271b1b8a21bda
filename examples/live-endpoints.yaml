# A list of xDS resources, served as written. The cluster's hosts are not in the file: they are live endpoints,
# which change without making a version, and which a rollback leaves alone.
#
#   chancery endpoints set --snapshot shop catalog 127.0.0.1:8001 127.0.0.1:8002
#   chancery apply -f examples/live-endpoints.yaml
#   chancery endpoints remove --snapshot shop catalog 127.0.0.1:8001

name: shop # the snapshot

resources:
  - "@type": type.googleapis.com/envoy.config.listener.v3.Listener
    name: web
    address:
      socket_address: { address: 127.0.0.1, port_value: 10001 }
    filter_chains:
      - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              stat_prefix: web
              rds:
                route_config_name: web
                config_source: { ads: {} }
              http_filters:
                - name: envoy.filters.http.router
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: web
    virtual_hosts:
      - name: shop
        domains: ["*"]
        routes:
          - match: { prefix: / }
            route: { cluster: catalog, timeout: 5s }

  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: catalog # also the service's name, unless eds_cluster_config has a service_name
    type: EDS
    connect_timeout: 1s
    eds_cluster_config:
      eds_config: { ads: {} }
