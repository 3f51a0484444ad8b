//! Whom to trust, and what to show a receiver that asks for a certificate.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};

use super::settings::Variable;

pub fn config() -> Result<TlsConfig> {
    #[allow(deprecated, reason = "the other provider is a far larger build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let roots = match Variable::of_exporter("CERTIFICATE") {
        Some(file) => certificates(&file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    ensure!(
        !roots.is_empty(),
        "this system has no root certificates; install some, or set OTEL_EXPORTER_OTLP_CERTIFICATE"
    );
    let client = match ["CLIENT_CERTIFICATE", "CLIENT_KEY"].map(Variable::of_exporter) {
        [None, None] => None,
        [Some(chain_file), Some(key_file)] => {
            let (chain, pem) = (certificates(&chain_file)?, read(&key_file)?);
            // A parser's error may quote the key.
            let no_key = || format!("the file in {} has no unencrypted PEM key", key_file.name);
            let key = PrivateKeyDer::from_pem_slice(&pem).ok().with_context(no_key)?;
            // ureq would panic.
            CertifiedKey::from_der(chain.clone(), key, &provider).with_context(|| {
                format!("{} cannot be used with {}", key_file.name, chain_file.name)
            })?;
            let key = PrivateKey::from_pem(&pem).ok().with_context(no_key)?;
            Some(ClientCert::new_with_certs(&for_ureq(&chain), key))
        }
        [Some(given), None] | [None, Some(given)] => {
            bail!("{} is set, but a client needs both a certificate and a key", given.name)
        }
    };
    let builder = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    Ok(builder.root_certs(for_ureq(&roots).into()).client_cert(client).build())
}

/// An error leaves the value out, since people put the key itself there by mistake.
fn read(file: &Variable) -> Result<Vec<u8>> {
    fs::read(&file.value).with_context(|| format!("cannot read the file in {}", file.name))
}

fn certificates(file: &Variable) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.with_context(|| format!("the file in {} has no PEM certificates", file.name))
}

fn for_ureq(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}
