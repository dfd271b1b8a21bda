admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: 9901}
static_resources:
  listeners:
  - address:
      socket_address: {address: 127.0.0.1, port_value: 10000}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: web
          route_config:
            name: local_route
            virtual_hosts:
            - name: site
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route: {cluster: backend, timeout: 0.25s}
          http_filters:
          - name: router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
          common_tls_context:
            tls_certificate_sds_secret_configs:
            - name: site
  clusters:
  - name: backend
    connect_timeout: 1s
    lb_policy: LEAST_REQUEST
    metadata:
      filter_metadata:
        team: {owner: Zoë, tier: 1, tags: [a, true, null]}
    load_assignment:
      cluster_name: backend
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {address: 127.0.0.1, port_value: 8080}
  secrets:
  - name: site
    tls_certificate:
      certificate_chain: {filename: site.pem}
      private_key: {inline_bytes: a2V5}
