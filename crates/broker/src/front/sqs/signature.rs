//! AWS's Signature Version 4.

use hmac::Mac;
use hyper::http::request::Parts;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use sha2::{Digest, Sha256};

use super::fault::{Fault, Kind, Result};
use crate::auth::hmac_sha256;

pub(super) const ALGORITHM: &str = "AWS4-HMAC-SHA256";

const LONGEST_SKEW_SECONDS: u64 = 15 * 60;
/// Without these, whoever saw a request could send it to another broker, at another time or as another action.
const MUST_BE_SIGNED: [&str; 3] = ["host", "x-amz-date", "x-amz-target"];

/// The fields of an `Authorization` header.
pub(super) struct Signature<'a> {
    pub(super) key: &'a str,
    /// `DATE/REGION/sqs/aws4_request`.
    scope: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
}

pub(super) fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

fn refuse(problem: impl std::fmt::Display) -> Fault {
    Kind::InvalidSignature.because(problem)
}

impl<'a> Signature<'a> {
    /// `fields` is what follows the algorithm.
    pub(super) fn parse(fields: &'a str) -> Result<Self> {
        let field = |name: &str| {
            let found = fields.split(',').find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='));
            found.ok_or_else(|| refuse(format!("the Authorization header lacks its {name}")))
        };
        let (key, scope) = field("Credential")?.split_once('/').ok_or_else(|| refuse("the Credential has no scope"))?;
        Ok(Self { key, scope, signed_headers: field("SignedHeaders")?, signature: field("Signature")? })
    }

    /// All that can be checked without the body. `now` is in seconds since 1970.
    pub(super) fn check_scope(&self, head: &Parts, now: u64) -> Result<()> {
        let [date, _region, "sqs", "aws4_request"] = Vec::from_iter(self.scope.split('/'))[..] else {
            return Err(refuse("the Credential's scope must be DATE/REGION/sqs/aws4_request"));
        };
        // Otherwise a short request could name one long header thousands of times, and each would be copied.
        let is_lower_case = !self.signed_headers.contains(|c: char| c.is_ascii_uppercase());
        if !is_lower_case || !self.signed_headers.split(';').is_sorted_by(|name, next| name < next) {
            return Err(refuse("SignedHeaders must name each header once, in lower case and in order"));
        }
        let is_signed = |name: &&str| self.signed_headers.split(';').any(|signed| signed == *name);
        if let Some(name) = MUST_BE_SIGNED.iter().find(|name| !is_signed(name)) {
            return Err(refuse(format!("the header {name} must be signed")));
        }
        let stamp = header(head, "x-amz-date").unwrap_or_default();
        let signed_at = DateTime::strptime("%Y%m%dT%H%M%SZ", stamp).and_then(|time| Offset::UTC.to_timestamp(time));
        let signed_at = signed_at.map_err(|_| refuse("X-Amz-Date must be like 20260102T030405Z"))?;
        if stamp.split('T').next() != Some(date) {
            return Err(refuse("X-Amz-Date must begin with the date of the Credential"));
        }
        if signed_at.as_second().abs_diff(now as i64) > LONGEST_SKEW_SECONDS {
            return Err(refuse(format!("Signature expired: {stamp} is more than 15 minutes from the broker's clock")));
        }
        Ok(())
    }

    pub(super) fn verify(&self, head: &Parts, body: &[u8], secret: &str) -> Result<()> {
        let request_digest = hex::encode(Sha256::digest(self.canonical_request(head, body)));
        let stamp = header(head, "x-amz-date").unwrap_or_default();
        let text = [ALGORITHM, stamp, self.scope, &request_digest].join("\n");

        let mut key = format!("AWS4{secret}").into_bytes();
        for part in self.scope.split('/') {
            key = hmac_sha256(&key).chain_update(part).finalize().into_bytes().to_vec();
        }
        let given = hex::decode(self.signature).unwrap_or_default();
        let matches = hmac_sha256(&key).chain_update(text).verify_slice(&given);
        matches
            .map_err(|_| refuse("the signature is wrong: check the secret, and that no proxy changes the Host header"))
    }

    fn canonical_request(&self, head: &Parts, body: &[u8]) -> String {
        let mut query = Vec::from_iter(head.uri.query().unwrap_or_default().split('&'));
        query.sort_unstable();
        let mut headers = String::new();
        for name in self.signed_headers.split(';') {
            let one_line =
                |value: &[u8]| Vec::from_iter(String::from_utf8_lossy(value).split_ascii_whitespace()).join(" ");
            let values = Vec::from_iter(head.headers.get_all(name).iter().map(|value| one_line(value.as_bytes())));
            headers += &format!("{name}:{}\n", values.join(","));
        }
        let body_digest = hex::encode(Sha256::digest(body));
        [head.method.as_str(), head.uri.path(), &query.join("&"), &headers, self.signed_headers, &body_digest]
            .join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELDS: &str = " Credential=key/20260102/us-east-1/sqs/aws4_request, \
        SignedHeaders=content-type;host;x-amz-date;x-amz-target, \
        Signature=78b68433818529c60de38248f4f5b2b5ce1d92169cab08bf388f0575b88c0ba4";

    fn head(target: &str) -> Parts {
        let request = hyper::Request::post("/")
            .header("content-type", "application/x-amz-json-1.0")
            .header("host", "127.0.0.1:6632")
            .header("x-amz-date", "20260102T030405Z")
            .header("x-amz-target", target);
        request.body(()).unwrap().into_parts().0
    }

    #[test]
    fn a_signature_covers_the_secret_the_action_and_the_body() {
        let signature = Signature::parse(FIELDS).unwrap();
        assert!(signature.verify(&head("AmazonSQS.ListQueues"), b"{}", "secret").is_ok());
        assert!(signature.verify(&head("AmazonSQS.ListQueues"), b"{}", "secreT").is_err());
        assert!(signature.verify(&head("AmazonSQS.ListQueues"), b"{ }", "secret").is_err());
        assert!(signature.verify(&head("AmazonSQS.PurgeQueue"), b"{}", "secret").is_err());
    }

    #[test]
    fn a_scope_must_be_for_sqs_and_for_now() {
        let signed_at = "2026-01-02T03:04:05Z".parse::<jiff::Timestamp>().unwrap().as_second() as u64;
        let passes = |fields: &str, now| Signature::parse(fields).unwrap().check_scope(&head("any"), now).is_ok();
        assert!(passes(FIELDS, signed_at + 900) && passes(FIELDS, signed_at - 900));
        assert!(!passes(FIELDS, signed_at + 901) && !passes(FIELDS, signed_at - 901));
        assert!(passes(&FIELDS.replace("us-east-1", "eu-west-3"), signed_at));
        for (right, wrong) in [
            ("/sqs/", "/sns/"),
            ("20260102", "20260103"),
            (";x-amz-target", ""),
            (";host", ""),
            ("host;", "host;host;"),
            ("=content", "=Content"),
        ] {
            assert!(!passes(&FIELDS.replace(right, wrong), signed_at), "{right}");
        }
    }
}
