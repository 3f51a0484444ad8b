//! The exporter's certificate and key.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{InconsistentKeys, ServerConfig};
use tokio_rustls::TlsAcceptor;

#[derive(clap::Args)]
#[group(id = "tls")]
pub struct Args {
    /// Serve HTTPS, with this PEM certificate, followed by any that vouch for it
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM without a passphrase
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Args {
    pub fn load(&self) -> Result<Option<TlsAcceptor>> {
        let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&read(cert, "--tls-cert")?)
            .collect::<Result<_, _>>()
            .with_context(|| format!("--tls-cert {cert:?} is damaged"))?;
        ensure!(!chain.is_empty(), "--tls-cert {cert:?} has no certificate in PEM form");
        // The parser's own words could quote the key.
        let private = PrivateKeyDer::from_pem_slice(&read(key, "--tls-key")?).map_err(|error| {
            let fault = match error {
                pem::Error::NoItemsFound => "has no private key in PEM form without a passphrase",
                _ => "is damaged, or has a passphrase",
            };
            anyhow!("--tls-key {key:?} {fault}")
        })?;
        #[allow(deprecated, reason = "the other provider is a far larger build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, private)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                    anyhow!("--tls-key {key:?} is not the key of the first certificate in {cert:?}")
                }
                _ => anyhow!("cannot use --tls-cert {cert:?} with --tls-key {key:?}: {error}"),
            })?;
        Ok(Some(Arc::new(config).into()))
    }
}

fn read(path: &Path, option: &str) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {option} {path:?}"))
}
