# What every proxy of the fleet has. docs/tasks/sync.md goes through this folder:
#
#   chancery sync -f examples/fleet --owner platform

name: base
layer: true

resources:
  - "@type": type.googleapis.com/envoy.config.listener.v3.Listener
    name: web
    address:
      socket_address: { address: 127.0.0.1, port_value: 10080 }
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

  # The teams' virtual hosts join this table.
  - "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
    name: web
    virtual_hosts:
      - name: fallback
        domains: ["*"]
        routes:
          - match: { prefix: / }
            direct_response: { status: 404, body: { inline_string: "no such site" } }
