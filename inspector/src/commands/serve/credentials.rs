//! Who may scrape.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

#[derive(clap::Args)]
#[group(id = "credentials", multiple = false)]
pub struct Args {
    /// Require a bearer token: one of the lines of this file
    #[arg(long, value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,
    /// Require basic authentication: each line of this file is USER:PASSWORD
    #[arg(long, value_name = "FILE")]
    basic_auth_file: Option<PathBuf>,
}

pub struct Credentials {
    /// The value of `WWW-Authenticate`, which starts with the scheme.
    pub challenge: &'static str,
    /// Digests, so that a comparison does not give away even a length.
    accepted: Vec<Digest>,
}

impl Args {
    pub fn load(&self) -> Result<Option<Credentials>> {
        let (challenge, accepted) = if let Some(path) = &self.bearer_token_file {
            let accepted = read(path, "--bearer-token-file", |line| {
                let is_token = line.trim().bytes().all(|byte| byte.is_ascii_graphic());
                ensure!(is_token, "a token must be printable ASCII, without spaces");
                Ok(line.trim().into())
            });
            ("Bearer realm=\"shmstat\"", accepted?)
        } else if let Some(path) = &self.basic_auth_file {
            let accepted = read(path, "--basic-auth-file", |line| {
                let password = line.split_once(':').map_or("", |(_, password)| password);
                ensure!(!password.is_empty(), "it is not USER:PASSWORD");
                // Or the hash itself would be the password.
                let hashes = ["$2a$", "$2b$", "$2y$", "$apr1$", "{SHA}"];
                let is_hashed = hashes.iter().any(|mark| password.starts_with(mark));
                ensure!(!is_hashed, "it has a hash, and the password itself is needed");
                Ok(STANDARD.encode(line))
            });
            ("Basic realm=\"shmstat\", charset=\"UTF-8\"", accepted?)
        } else {
            return Ok(None);
        };
        Ok(Some(Credentials { challenge, accepted }))
    }
}

/// `as_sent` gives what a client sends for a line. No error quotes one, since each is a secret.
fn read(path: &Path, option: &str, as_sent: fn(&str) -> Result<String>) -> Result<Vec<Digest>> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {option} {path:?}"))?;
    let mut accepted = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let sent = as_sent(line).with_context(|| format!("line {number} of {option} {path:?}"))?;
        accepted.push(digest(&SHA256, sent.as_bytes()));
    }
    ensure!(!accepted.is_empty(), "{option} {path:?} is empty, so nobody could scrape");
    Ok(accepted)
}

impl Credentials {
    pub fn admit(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some((scheme, secret)) = given.and_then(|given| given.split_once(' ')) else {
            return false;
        };
        let secret = digest(&SHA256, secret.trim().as_bytes());
        let matches = self.accepted.iter().map(|known| known.as_ref().ct_eq(secret.as_ref()));
        bool::from(matches.fold(Choice::from(0), |any, this| any | this))
            && self
                .challenge
                .split(' ')
                .next()
                .is_some_and(|ours| ours.eq_ignore_ascii_case(scheme))
    }
}
