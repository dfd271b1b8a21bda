//! Descriptors for the few messages of the CNCF xDS API that only ever appear inside an `Any`.
//!
//! No Envoy file imports them, so `envoy-types` lacks them. The packages that have them would bring a
//! protobuf compiler and a second gRPC stack into the build.

use crate::wire::{put_bytes, put_uint};

/// Fields are numbered from 1 in the order given.
struct Field {
    name: &'static str,
    /// A scalar's name, or a message's full name.
    ty: String,
    repeated: bool,
    /// For a list: needs an item. For a message: must be set.
    required: bool,
}

fn one(name: &'static str, ty: &str) -> Field {
    Field { name, ty: ty.to_owned(), repeated: false, required: false }
}

fn list(name: &'static str, ty: &str) -> Field {
    Field { repeated: true, ..one(name, ty) }
}

fn required(field: Field) -> Field {
    Field { required: true, ..field }
}

pub fn files() -> Vec<Vec<u8>> {
    const MATCHERS: &str = "xds.type.matcher.v3";
    const MATCHER_FILE: &str = "xds/type/matcher/v3/matcher.proto";
    const NUMBERS: [(&str, &str); 3] =
        [("Int64", "int64"), ("Int32", "int32"), ("Double", "double")];

    let typed_struct = |package| {
        let fields = [one("type_url", "string"), one("value", "google.protobuf.Struct")];
        file(
            package,
            "typed_struct",
            &["google/protobuf/struct.proto"],
            &[message("TypedStruct", &fields, None)],
        )
    };
    let on_match = || one("on_match", "xds.type.matcher.v3.Matcher.OnMatch");
    let table = |name: &str, rows, row: &str, fields: &[Field]| {
        message(
            name,
            &[list(rows, &format!("{MATCHERS}.{name}.{row}"))],
            Some(message(row, fields, None)),
        )
    };

    let ranges = NUMBERS.map(|(name, ty)| {
        message(&format!("{name}Range"), &[one("start", ty), one("end", ty)], None)
    });
    let range_matchers = NUMBERS.map(|(name, _)| {
        let fields = [required(list("ranges", &format!("xds.type.v3.{name}Range"))), on_match()];
        table(&format!("{name}RangeMatcher"), "range_matchers", "RangeMatcher", &fields)
    });
    let cel =
        [required(one("expr_match", "xds.type.v3.CelExpression")), one("description", "string")];
    let domain = [required(list("domains", "string")), on_match()];
    let domain = table("ServerNameMatcher", "domain_matchers", "DomainMatcher", &domain);
    let ip =
        [required(list("ranges", "xds.core.v3.CidrRange")), on_match(), one("exclusive", "bool")];
    let ip = table("IPMatcher", "range_matchers", "IPRangeMatcher", &ip);
    vec![
        typed_struct("xds.type.v3"),
        typed_struct("udpa.type.v1"),
        file("xds.type.v3", "range", &[], &ranges),
        file(MATCHERS, "range", &["xds/type/v3/range.proto", MATCHER_FILE], &range_matchers),
        file(MATCHERS, "cel", &["xds/type/v3/cel.proto"], &[message("CelMatcher", &cel, None)]),
        file(MATCHERS, "http_inputs", &[], &[message("HttpAttributesCelMatchInput", &[], None)]),
        file(MATCHERS, "domain", &[MATCHER_FILE], &[domain]),
        file(MATCHERS, "ip", &["xds/core/v3/cidr.proto", MATCHER_FILE], &[ip]),
    ]
}

// The numbers below are those of `google/protobuf/descriptor.proto` and `validate/validate.proto`.

fn file(package: &str, stem: &str, imports: &[&str], messages: &[Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, 1, format!("{}/{stem}.proto", package.replace('.', "/")).as_bytes());
    put_bytes(&mut out, 2, package.as_bytes());
    for import in imports.iter().chain(&["validate/validate.proto"]) {
        put_bytes(&mut out, 3, import.as_bytes());
    }
    for message in messages {
        put_bytes(&mut out, 4, message);
    }
    put_bytes(&mut out, 12, b"proto3");
    out
}

fn message(name: &str, fields: &[Field], nested: Option<Vec<u8>>) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, 1, name.as_bytes());
    for (number, declared) in (1..).zip(fields) {
        put_bytes(&mut out, 2, &field(number, declared));
    }
    if let Some(nested) = nested {
        put_bytes(&mut out, 3, &nested);
    }
    out
}

fn field(number: u64, field: &Field) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, 1, field.name.as_bytes());
    put_uint(&mut out, 3, number);
    put_uint(&mut out, 4, if field.repeated { 3 } else { 1 });
    match field.ty.as_str() {
        "double" => put_uint(&mut out, 5, 1),
        "int64" => put_uint(&mut out, 5, 3),
        "int32" => put_uint(&mut out, 5, 5),
        "bool" => put_uint(&mut out, 5, 8),
        "string" => put_uint(&mut out, 5, 9),
        message => {
            put_uint(&mut out, 5, 11);
            put_bytes(&mut out, 6, format!(".{message}").as_bytes());
        }
    }
    if field.required {
        // `repeated.min_items = 1` or `message.required = true`.
        let (group, rule) = if field.repeated { (18, 1) } else { (17, 2) };
        let (mut value, mut rules, mut options) = (Vec::new(), Vec::new(), Vec::new());
        put_uint(&mut value, rule, 1);
        put_bytes(&mut rules, group, &value);
        put_bytes(&mut options, 1071, &rules);
        put_bytes(&mut out, 8, &options);
    }
    out
}
