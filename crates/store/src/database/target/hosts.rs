use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;
/// Where Linux distributions put the server's socket. PostgreSQL's own default is `/tmp`.
const PACKAGED_SOCKET_FOLDER: &str = "/var/run/postgresql";

pub(super) struct Host {
    /// What the server's certificate must name, or the folder of a Unix socket.
    pub(super) name: String,
    /// If it is given, the name is not looked up.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    /// There is at least one.
    pub(super) fn list(parameters: &Parameters) -> Result<Vec<Self>, String> {
        let list = |key| Vec::from_iter(parameters.get(key).into_iter().flat_map(|list| list.split(',')));
        let [names, addresses, ports] = ["host", "hostaddr", "port"].map(list);
        let count = names.len().max(addresses.len()).max(1);
        let is_for_each = |list: &[&str]| list.is_empty() || list.len() == count;
        if !is_for_each(&names) || !is_for_each(&addresses) || !(is_for_each(&ports) || ports.len() == 1) {
            return Err("the lists of host, hostaddr and port must be equally long".to_owned());
        }
        let host = |index: usize| {
            let port = ports.get(index).or(ports.first());
            let [name, address, port] = [names.get(index), addresses.get(index), port]
                .map(|entry| entry.map(|entry| entry.trim()).filter(|entry| !entry.is_empty()));
            Ok(Self {
                name: name.or(address).unwrap_or_else(|| default_socket_folder()).to_owned(),
                address: address.map(str::parse).transpose().map_err(|_| "hostaddr must be an IP address")?,
                port: port.map_or(Ok(DEFAULT_PORT), str::parse).map_err(|_| "a port must be a number up to 65535")?,
            })
        };
        (0..count).map(host).collect()
    }

    pub(super) fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    pub(super) fn name_in_password_file(&self) -> &str {
        if self.name == default_socket_folder() { "localhost" } else { &self.name }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

fn default_socket_folder() -> &'static str {
    if Path::new(PACKAGED_SOCKET_FOLDER).is_dir() { PACKAGED_SOCKET_FOLDER } else { "/tmp" }
}
