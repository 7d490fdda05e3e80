//! `.pgpass`, in which each line is `host:port:database:user:password`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const OPEN_TO_OTHERS: u32 = 0o077;

/// A host, a port, a database and a user.
pub(super) type Login<'a> = [&'a str; 4];

/// The error says why the file does not count.
pub(super) fn look_up(path: &Path, login: Login<'_>) -> Result<Option<String>, String> {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    if path.metadata().map_err(unreadable)?.permissions().mode() & OPEN_TO_OTHERS != 0 {
        return Err(format!("{} is not used while others may read it: chmod 600 it", path.display()));
    }
    Ok(find(&std::fs::read_to_string(path).map_err(unreadable)?, login))
}

/// The first line that fits counts, and `*` fits anything.
fn find(text: &str, login: Login<'_>) -> Option<String> {
    let fits = |fields: &Vec<String>| fields.iter().zip(login).all(|(field, own)| field == "*" || field == own);
    text.lines().map(fields).filter(fits).find_map(|fields| fields.into_iter().nth(login.len()))
}

fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(chars.next()),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_whole_line_that_fits_counts() {
        let text = "# a comment\n\n*\ndb:5432:*:other:no\r\n\\:\\:1:*:app:app:a\\:b\\\\\r\n*:*:*:*:any\n";
        assert_eq!(find(text, ["::1", "5432", "app", "app"]).unwrap(), r"a:b\");
        assert_eq!(find(text, ["db", "5432", "app", "app"]).unwrap(), "any");
    }
}
