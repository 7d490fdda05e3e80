//! Forms. Their attributes tell `assets/forms.js` what to do with them.

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// A form that is sent to the public API.
#[derive(Clone, Copy, Default)]
pub(super) struct Action<'a> {
    /// It must be the only one of this name among its siblings.
    pub(super) name: &'a str,
    /// POST by default.
    pub(super) method: Option<&'a str>,
    pub(super) path: &'a str,
    /// It is asked first.
    pub(super) question: Option<&'a str>,
    /// What is said afterwards. `{count}` stands for the reply's count.
    pub(super) done: &'a str,
    /// What is said in its place if the reply tells that there was nothing to do it to.
    pub(super) nothing_done: Option<&'a str>,
    /// The address to go to afterwards.
    pub(super) then: Option<&'a str>,
}

impl Action<'_> {
    /// With PATCH, only the fields that the user has changed are sent. So it undoes nobody else's change.
    pub(super) fn form(self, contents: Markup) -> Markup {
        html! {
            form novalidate data-key=(self.name) data-api=(self.path) data-method=[self.method] data-question=[self.question]
                data-done=(self.done) data-nothing-done=[self.nothing_done] data-then=[self.then] { (contents) }
        }
    }

    pub(super) fn danger_button(self, label: &str, fields: &[(&str, &str)]) -> Markup {
        self.form(html! { (hidden(fields)) button.danger { (label) } })
    }
}

/// Fills each `{}` of a path under `/api/v1` with a name.
pub(super) fn api(template: &str, names: &[&str]) -> String {
    let fill =
        |path: String, name: &&str| path.replacen("{}", &utf8_percent_encode(name, NON_ALPHANUMERIC).to_string(), 1);
    names.iter().fold(format!("api/v1/{template}"), fill)
}

pub(super) fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}

/// An input under its label, with a place for what is wrong with it.
pub(super) fn field(label: &str, input: Markup) -> Markup {
    html! { label.field { span { (label) } (input) small.problem role="alert" {} } }
}

pub(super) fn whole_number(label: &str, name: &str, value: u32) -> Markup {
    field(label, html! { input type="number" name=(name) min="0" max=(u32::MAX) required value=(value); })
}

pub(super) fn seconds(label: &str, name: &str, value: f64) -> Markup {
    field(label, html! { input type="number" name=(name) min="0" step="any" required value=(value); })
}

pub(super) fn checkbox(label: &str, name: &str, is_checked: bool) -> Markup {
    html! { label.switch { input type="checkbox" name=(name) checked[is_checked]; span { (label) } small.problem role="alert" {} } }
}

/// A form that goes to `link`, with its fields added.
pub(super) fn search(link: &str, button: &str, fields: Markup) -> Markup {
    html! { form data-go=(link) role="search" { (fields) button { (button) } } }
}
