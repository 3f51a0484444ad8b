//! `shmstat serve` with TLS and credentials.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::scraping::{have, start};
use crate::serve::{Listening, get, rest, send};
use crate::support::*;

/// Makes a certificate for loopback and its key, and returns their paths.
pub fn certificate(place: &Place, name: &str) -> [String; 2] {
    let [cert, key] = ["crt", "key"].map(|end| place.path(&format!("{name}.{end}")));
    let args = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let args = Vec::from_iter(args.split(' ').chain(["-out", &cert, "-keyout", &key]));
    let made = start("openssl", &args, Stdio::null()).wait();
    assert_eq!(made.code, Some(0), "{made:?}");
    [cert, key]
}

pub fn file(place: &Place, name: &str, text: &str) -> String {
    fs::write(place.path(name), text).unwrap();
    place.path(name)
}

fn page_over_tls(address: SocketAddr, cert: &str) -> String {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(cert).unwrap()).unwrap();
    #[allow(deprecated, reason = "the other provider is a far larger build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    let client = ClientConnection::new(config.into(), address.ip().into()).unwrap();
    let (mut stream, mut answer) = (StreamOwned::new(client, send(address, "")), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn only_the_right_credentials_get_an_answer() {
    let place = Place::new();
    jobs(&place.open(), 1);
    let tokens = file(&place, "tokens", "old-token\r\n\nnew-token \n");
    let users = file(&place, "users", "ann:pass: word\nbob:é\n");
    let (ann, bob, mixed) = ("Basic YW5uOnBhc3M6IHdvcmQ=", "basic Ym9iOsOp", "Basic YW5uOsOp");
    let bearer = ["Bearer old-token", "BEARER  new-token"];
    let near = ["Bearer old-toke", "Bearer old-tokens", "Bearer ", "Basic old-token", "old-token"];
    for (option, path, scheme, right, wrong) in [
        ("--bearer-token-file", &tokens, "bearer", bearer, &near[..]),
        ("--basic-auth-file", &users, "basic", [ann, bob], &[mixed, "Bearer Ym9iOsOp", "Basic é"]),
    ] {
        let exporter = Listening::start(&["serve", &place.segment, option, path]);
        let ask = |headers: &str| {
            let (head, body) = get(exporter.address, "/metrics", headers);
            (head, String::from_utf8(body).unwrap().contains("jobs_done_total 1"))
        };
        let header = |value: &&str| format!("Authorization: {value}\r\n");
        assert!(right.iter().all(|value| ask(&header(value)).1), "{option}");
        for headers in wrong.iter().map(header).chain([String::new()]) {
            let (head, has_page) = ask(&headers);
            assert!(head.starts_with("http/1.0 401") && !has_page, "{headers}");
            assert!(head.contains(&format!("www-authenticate: {scheme} realm=")), "{head}");
        }
    }
}

#[test]
fn no_number_of_stalled_or_bad_handshakes_holds_up_a_scrape() {
    if !have(&["openssl"]) {
        return;
    }
    let place = Place::new();
    jobs(&place.open(), 1);
    let [cert, key] = certificate(&place, "ours");
    let exporter =
        Listening::start(&["serve", &place.segment, "--tls-cert", &cert, "--tls-key", &key]);
    let address = exporter.address;
    assert!(exporter.process.stdout().contains("https://"));

    let answer = rest(send(address, "GET /metrics HTTP/1.1\r\n\r\n"));
    assert!(!String::from_utf8_lossy(&answer).contains("jobs"));
    // Each has sent the start of a record.
    let mut stalled = Vec::from_iter((0..300).map(|_| send(address, "\x16\x03\x01")));
    assert!(page_over_tls(address, &cert).contains("\njobs_done_total 1\n"));
    let descriptors = fs::read_dir(format!("/proc/{}/fd", exporter.process.pid())).unwrap().count();
    assert!(descriptors < 290, "{descriptors}");
    // The newest is closed only by its time limit.
    assert!(rest(stalled.pop().unwrap()).is_empty());
}

#[test]
fn a_file_that_cannot_be_used_is_named_with_the_cause_and_is_never_quoted() {
    if !have(&["openssl"]) {
        return;
    }
    let place = Place::new();
    let ([cert, key], [_, other]) = (certificate(&place, "ours"), certificate(&place, "other"));
    let (missing, empty) = (place.path("missing"), file(&place, "empty", "\n"));
    let (spaced, hashed) = (file(&place, "a", "\nhush hush"), file(&place, "b", "ann:$2y$hush"));
    let cut = file(&place, "cut", "-----BEGIN PRIVATE KEY-----\nhush\n");
    let cases: [(&[&str], &[&str]); 10] = [
        (&["--tls-cert", &missing, "--tls-key", &key], &[&missing, "No such file"]),
        (&["--tls-cert", &key, "--tls-key", &key], &["--tls-cert", "no certificate"]),
        (&["--tls-cert", &cert, "--tls-key", &cert], &["--tls-key", "no private key"]),
        (&["--tls-cert", &cert, "--tls-key", &cut], &[&cut, "damaged"]),
        (&["--tls-cert", &cert, "--tls-key", &other], &[&other, "is not the key of"]),
        (&["--bearer-token-file", &missing], &[&missing, "No such file"]),
        (&["--bearer-token-file", &empty], &[&empty, "is empty"]),
        (&["--bearer-token-file", &spaced], &["line 2", "without spaces"]),
        (&["--basic-auth-file", &spaced], &["line 2", "USER:PASSWORD"]),
        (&["--basic-auth-file", &hashed], &["line 1", "a hash"]),
    ];
    let serve = |options: &[&str]| {
        Running::start(&[&["serve", &place.segment, "--listen", "127.0.0.1:0"], options].concat())
            .wait()
    };
    for (options, parts) in cases {
        let output = serve(options);
        assert!(!output.stderr.contains("hush"), "{output:?}");
        output.failure(parts);
    }
    assert!(serve(&["--tls-cert", &cert]).stderr.contains("--tls-key"));
    let both = serve(&["--bearer-token-file", &hashed, "--basic-auth-file", &hashed]);
    assert!(both.stderr.contains("cannot be used with"), "{both:?}");
}
