//! The status of our GatewayClasses, with the features that they support.

use crate::objects::gateway_api::{GatewayClass, Reference};
use crate::objects::{Object, Objects};
use crate::status::{Feature, Problem, Statuses, accepted};

/// The specification's feature names. It requires them sorted.
const FEATURES: [&str; 48] = [
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayPort8080",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteExternalAuth",
    "HTTPRouteExternalAuthForwardBody",
    "HTTPRouteExternalAuthGRPC",
    "HTTPRouteExternalAuthHTTP",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteRetry",
    "HTTPRouteRetryBackendTimeout",
    "HTTPRouteRetryConnectionError",
    "HTTPRouteSchemeRedirect",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
];

pub fn report(objects: &Objects, statuses: &mut Statuses) {
    for (object, class) in objects.all::<GatewayClass>().filter(|(_, class)| class.is_ours()) {
        let status = statuses.of(object);
        status.conditions.push(accepted(&refuse_parameters(object, &class.parameters_ref)));
        status.supported_features = FEATURES.map(|name| Feature { name: name.into() }).into();
    }
}

pub fn refuse_parameters(holder: &Object, parameters: &Option<Reference>) -> Option<Problem> {
    let parameters = parameters.as_ref()?.describe();
    let message =
        format!("{} has the parametersRef {parameters}, and Chancery takes none", holder.id);
    Some(Problem::new("InvalidParameters", message))
}

#[cfg(test)]
mod tests {
    #[test]
    fn features_are_sorted() {
        assert!(super::FEATURES.is_sorted());
    }
}
