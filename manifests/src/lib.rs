//! Gateway API and Istio objects, compiled to Envoy resources and status.
