use std::process::Command;

use tempfile::TempDir;

use super::run;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
const FOR_LOCALHOST: &str = "-addext subjectAltName=DNS:localhost";

/// A folder of `NAME.crt` and `NAME.key`, made by `openssl`.
pub(crate) struct Certificates(TempDir);

impl Certificates {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// It can serve `localhost` itself, too.
    pub(crate) fn self_signed(&self, name: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -subj /CN={name} {FOR_LOCALHOST} -keyout {name}.key -out {name}.crt"
        ));
    }

    pub(crate) fn for_localhost(&self, name: &str, authority: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -subj /CN=localhost {FOR_LOCALHOST} -addext basicConstraints=CA:false \
             -CA {authority}.crt -CAkey {authority}.key -keyout {name}.key -out {name}.crt"
        ));
    }

    /// The recipe in PostgreSQL's manual, which gives a certificate of version 1 before OpenSSL 3.2.
    pub(crate) fn without_extensions(&self, name: &str, authority: &str) {
        self.openssl(&format!("req -new -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr"));
        self.openssl(&format!("x509 -req -in {name}.csr -CA {authority}.crt -CAkey {authority}.key -out {name}.crt"));
    }

    fn openssl(&self, line: &str) {
        run(Command::new("openssl").args(line.split(' ')).current_dir(&self.0));
    }
}
