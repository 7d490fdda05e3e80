use std::fmt::Write;

use super::params::{Param, Params};

/// The arguments of a call to a function, which has too many to number by hand.
#[derive(Default)]
pub(crate) struct Call<'a> {
    /// Each is followed by a comma.
    arguments: String,
    params: Params<'a>,
}

impl<'a> Call<'a> {
    pub(crate) fn value(&mut self, value: impl Param + Send + 'a) {
        self.values(vec![Box::new(value)]);
    }

    /// Adds an argument for each value.
    pub(crate) fn values(&mut self, values: Params<'a>) {
        for value in values {
            self.params.push(value);
            _ = write!(self.arguments, "${},", self.params.len());
        }
    }

    /// Adds parameters for another part of the statement, once the call's own have been written. Returns their list.
    pub(crate) fn later_values(&mut self, values: Params<'a>) -> &str {
        let earlier = self.arguments.len();
        self.values(values);
        &self.arguments()[earlier..]
    }

    /// Adds one argument of a composite type.
    pub(crate) fn composite(&mut self, fields: Params<'a>) {
        self.arguments.push_str("row(");
        self.values(fields);
        self.arguments.pop();
        self.arguments.push_str("),");
    }

    /// What goes between the function's brackets.
    pub(crate) fn arguments(&self) -> &str {
        self.arguments.trim_end_matches(',')
    }

    pub(crate) fn params(&self) -> Vec<&dyn Param> {
        self.params.iter().map(|param| &**param as &dyn Param).collect()
    }
}
