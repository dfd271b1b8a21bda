# A local rate limit and an access log.
#
#   chancery apply -f examples/rate-limit.yaml
#
# The limit is set on the virtual host, so a change to it travels by RDS and applies at once. Set on the listener's
# filter, it would reach new connections only.

name: limited # the snapshot

static_resources:
  listeners:
    - name: api
      address:
        socket_address: { address: 127.0.0.1, port_value: 10002 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                access_log:
                  - name: envoy.access_loggers.file
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      # On the proxy's machine. Envoy flushes it every 10 s, or as --file-flush-interval-msec says.
                      path: access.log
                      log_format:
                        text_format_source:
                          inline_string: "%START_TIME% %REQ(:METHOD)% %REQ(:PATH)% %RESPONSE_CODE%\n"
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          direct_response: { status: 200, body: { inline_string: "ok\n" } }
                      typed_per_filter_config:
                        envoy.filters.http.local_ratelimit:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
                          stat_prefix: api
                          # Five requests a minute for each proxy; the rest get 429.
                          token_bucket: { max_tokens: 5, tokens_per_fill: 5, fill_interval: 60s }
                          # Without both of these, Envoy accepts the limit and enforces nothing.
                          filter_enabled: { default_value: { numerator: 100 } }
                          filter_enforced: { default_value: { numerator: 100 } }
                http_filters:
                  - name: envoy.filters.http.local_ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
                      stat_prefix: api
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
