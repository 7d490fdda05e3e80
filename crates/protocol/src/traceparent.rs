use std::fmt;
use std::str::FromStr;

/// A place in a trace, as the W3C's header `traceparent` gives it. A message carries one as its `traceId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traceparent {
    pub trace_id: u128,
    pub span_id: u64,
    pub flags: u8,
}

impl Traceparent {
    /// None if an id is zero, which stands for no trace.
    pub fn new(trace_id: u128, span_id: u64, flags: u8) -> Option<Self> {
        (trace_id != 0 && span_id != 0).then_some(Self { trace_id, span_id, flags })
    }

    fn parse(text: &str) -> Option<Self> {
        const INVALID_VERSION: u128 = 0xff;
        let mut fields = text.trim().split('-');
        let mut hex = |digits: usize| {
            let is_lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field = fields.next().filter(|field| field.len() == digits && field.bytes().all(is_lower_hex))?;
            u128::from_str_radix(field, 16).ok()
        };
        let version = hex(2)?;
        let traceparent = Self::new(hex(32)?, hex(16)? as u64, hex(2)? as u8)?;
        // A later version may add fields.
        let is_valid = version != INVALID_VERSION && (version > 0 || fields.next().is_none());
        is_valid.then_some(traceparent)
    }
}

impl FromStr for Traceparent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("is not a W3C traceparent")
    }
}

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, self.flags)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";

    #[test]
    fn a_later_version_is_read_as_far_as_this_one_goes() {
        assert_eq!(VALID.parse::<Traceparent>().unwrap().to_string(), VALID);
        assert_eq!(format!("cc{}-more", &VALID[2..]).parse::<Traceparent>().unwrap().to_string(), VALID);
    }

    #[test]
    fn what_the_standard_forbids_is_none() {
        let no_span = VALID.replace("00ad6b7169203331", "0000000000000000");
        let signed = VALID.replace("-01", "-+1");
        for text in [format!("ff{}", &VALID[2..]), format!("{VALID}-more"), VALID.to_uppercase(), no_span, signed] {
            assert!(text.parse::<Traceparent>().is_err(), "{text}");
        }
    }
}
