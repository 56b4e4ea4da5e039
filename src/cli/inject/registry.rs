//! Asks an image's registry what the image runs, with the user's Docker login.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::future::try_join_all;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde::Deserialize;

use crate::cli::proxy;
use crate::inject::ImageDefaults;
use crate::loopback::is_loopback;

/// Those that Tenure is built for.
const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];
/// What `docker login` calls Docker Hub.
const HUB_LOGIN: &str = "https://index.docker.io/v1/";

pub struct Registries {
    is_offline: bool,
    timeout: Duration,
    /// By image and architecture.
    known: HashMap<(String, Option<String>), ImageDefaults>,
}

impl Registries {
    pub fn new(is_offline: bool, timeout: Duration) -> Self {
        Self { is_offline, timeout, known: HashMap::new() }
    }

    /// `architecture` is that of the pod's nodes, if it chooses one.
    pub fn look_up(&mut self, image: &str, architecture: Option<&str>) -> Result<ImageDefaults> {
        ensure!(!self.is_offline, "--offline forbids it");
        let key = (image.to_owned(), architecture.map(str::to_owned));
        if let Some(defaults) = self.known.get(&key) {
            return Ok(defaults.clone());
        }
        let image: Reference = image.parse()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome =
            runtime.block_on(async { tokio::time::timeout(self.timeout, ask(&image, architecture)).await });
        // A credential helper or a DNS query that hangs must not hold up the exit.
        runtime.shutdown_background();
        let timeout = humantime::format_duration(self.timeout);
        let defaults = outcome.map_err(|_| anyhow!("no answer within {timeout} (--lookup-timeout)"))??;
        self.known.insert(key, defaults.clone());
        Ok(defaults)
    }
}

async fn ask(image: &Reference, architecture: Option<&str>) -> Result<ImageDefaults> {
    let registry = image.registry().to_owned();
    let client = Client::try_from(client_config(image.resolve_registry())?)?;
    // A public image needs no login, so the lack of one matters only if the registry refuses.
    let (auth, how) = match tokio::task::spawn_blocking(move || login(&registry)).await? {
        Ok(auth) => (auth, "with your Docker login".to_owned()),
        Err(why) => (RegistryAuth::Anonymous, format!("with no login, since {why}")),
    };
    let (manifest, _) = client.pull_manifest(image, &auth).await.with_context(|| format!("asked {how}"))?;
    let index = match manifest {
        OciManifest::Image(manifest) => return read_config(&client, image, &manifest).await,
        OciManifest::ImageIndex(index) => index,
    };
    let wanted = architecture.as_ref().map_or(&ARCHITECTURES[..], std::slice::from_ref);
    let entries = index.manifests.iter().filter(|entry| {
        entry.platform.as_ref().is_some_and(|platform| {
            platform.os.to_string() == "linux" && wanted.contains(&platform.architecture.to_string().as_str())
        })
    });
    let mut variants = try_join_all(entries.map(async |entry| {
        let (manifest, _) =
            client.pull_image_manifest(&image.clone_with_digest(entry.digest.clone()), &auth).await?;
        read_config(&client, image, &manifest).await
    }))
    .await?;
    variants.dedup();
    ensure!(
        variants.len() <= 1,
        "its command differs between architectures, and the pod's nodeSelector has no kubernetes.io/arch"
    );
    variants.pop().with_context(|| format!("it is not built for Linux on {}", wanted.join(" or ")))
}

fn client_config(registry: &str) -> Result<ClientConfig> {
    let url: http::Uri = format!("https://{registry}").parse()?;
    // As with Docker, a registry on this machine needs no TLS.
    let protocol =
        if url.host().is_some_and(is_loopback) { ClientProtocol::Http } else { ClientProtocol::Https };
    // The client's own reading of `NO_PROXY` knows no ports, and exempts no loopback address.
    let no_proxy =
        proxy::exemptions().into_iter().chain(url.host().filter(|_| proxy::is_exempt(&url)).map(Into::into));
    Ok(ClientConfig {
        protocol,
        http_proxy: proxyvars::http(),
        https_proxy: proxyvars::https(),
        no_proxy: Some(no_proxy.collect::<Vec<_>>().join(",")),
        ..ClientConfig::default()
    })
}

#[derive(Deserialize)]
struct ConfigFile {
    config: Option<Config>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    stop_signal: Option<String>,
}

async fn read_config(
    client: &Client,
    image: &Reference,
    manifest: &OciImageManifest,
) -> Result<ImageDefaults> {
    let mut json = Vec::new();
    client.pull_blob(image, &manifest.config, &mut json).await?;
    let file: ConfigFile = serde_json::from_slice(&json).context("its configuration is not an image's")?;
    let Config { entrypoint, cmd, stop_signal } = file.config.unwrap_or_default();
    Ok(ImageDefaults {
        entrypoint: entrypoint.unwrap_or_default(),
        cmd: cmd.unwrap_or_default(),
        stop_signal,
    })
}

/// The error says why there is none. It leaves out what a helper printed, which may be a secret.
fn login(registry: &str) -> Result<RegistryAuth, String> {
    match docker_credential::get_credential(if registry == "docker.io" { HUB_LOGIN } else { registry }) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        Ok(DockerCredential::IdentityToken(_)) => Err("yours is an identity token and not a password".into()),
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            Err(format!("the credential helper {helper} gave none (try `docker login {registry}`)"))
        }
        Err(error) => Err(format!("none was found ({error}; try `docker login {registry}`)")),
    }
}
