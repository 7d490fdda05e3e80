//! The fallback for a machine without PostgreSQL: a build from theseus-rs/postgresql-binaries.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

pub(crate) const RELEASES: &str = "https://github.com/theseus-rs/postgresql-binaries/releases/download";
pub(crate) const MAJOR: u32 = 18;
const VERSION: &str = "18.1.0";

fn build_name() -> String {
    let system = match OS {
        "macos" => "apple-darwin",
        _ if cfg!(target_env = "musl") => "unknown-linux-musl",
        _ => "unknown-linux-gnu",
    };
    format!("postgresql-{VERSION}-{ARCH}-{system}")
}

/// Unpacks the build into `folder`, if it matches its published checksum, and returns its `bin`.
pub(crate) async fn fetch(releases: &str, folder: &Path) -> Result<PathBuf> {
    let name = build_name();
    let url = format!("{releases}/{VERSION}/{name}.tar.gz");
    tracing::info!("PostgreSQL is not installed; downloading {url}");
    let patience = Duration::from_secs(20);
    let client = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
    let published = client.get(format!("{url}.sha256")).send().await?.error_for_status()?.text().await?;
    let archive = client.get(&url).send().await?.error_for_status()?.bytes().await?;
    ensure!(published.contains(&hex::encode(Sha256::digest(&archive))), "{url} does not match its checksum");

    let scratch = tempfile::tempdir_in(folder)?;
    tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).unpack(&scratch)?;
    let build = folder.join(&name);
    // An earlier download is there if it does not run, as when a library that it needs is missing.
    if build.exists() {
        std::fs::remove_dir_all(&build)?;
    }
    std::fs::rename(scratch.path().join(&name), &build)?;
    Ok(build.join("bin"))
}

#[cfg(test)]
mod tests {
    use axum::http::Uri;

    use super::*;

    async fn serve(archive: Vec<u8>, checksum: String) -> String {
        let reply =
            move |uri: Uri| async move { if uri.path().ends_with(".sha256") { checksum.into() } else { archive } };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(reply)).into_future());
        url
    }

    #[tokio::test]
    async fn only_an_archive_that_matches_its_checksum_is_unpacked_and_it_replaces_an_earlier_one() {
        let source = tempfile::tempdir().unwrap();
        let target = tempfile::tempdir().unwrap();
        std::fs::write(source.path().join("initdb"), "program").unwrap();
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        tar.append_dir_all(format!("{}/bin", build_name()), &source).unwrap();
        let archive = tar.into_inner().unwrap().finish().unwrap();

        let wrong = serve(archive.clone(), "0".repeat(64)).await;
        assert!(fetch(&wrong, target.path()).await.unwrap_err().to_string().contains("checksum"));
        assert_eq!(target.path().read_dir().unwrap().count(), 0);

        let right = serve(archive.clone(), hex::encode(Sha256::digest(&archive))).await;
        let bin = fetch(&right, target.path()).await.unwrap();
        assert_eq!(std::fs::read_to_string(bin.join("initdb")).unwrap(), "program");

        std::fs::write(bin.join("initdb"), "damaged").unwrap();
        fetch(&right, target.path()).await.unwrap();
        assert_eq!(std::fs::read_to_string(bin.join("initdb")).unwrap(), "program");
    }
}
