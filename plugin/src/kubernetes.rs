//! Connecting to the API server as kubectl would, and giving its errors the server's exit codes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use clap::Args;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use zabra::cli::Exit;

/// A connection that is silent for this long is taken for cut. An exec is pinged every minute, and a session more often.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesArgs {
    /// The cluster's namespace [default: that of the context]
    #[arg(long, short, global = true)]
    namespace: Option<String>,
    /// The context of the kubeconfig [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The Kubernetes cluster of the kubeconfig [default: that of the context]
    #[arg(long = "cluster", global = true, value_name = "NAME")]
    kubeconfig_cluster: Option<String>,
    /// The user of the kubeconfig [default: that of the context]
    #[arg(long = "user", global = true, value_name = "NAME")]
    kubeconfig_user: Option<String>,
    /// The user or service account to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate. The flag can be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    impersonate_groups: Vec<String>,
}

impl KubernetesArgs {
    /// Returns a client whose default namespace is the one to work in.
    pub async fn connect(&self) -> Result<Client> {
        let mut config = self.load().await.map_err(|cause| Exit::Usage.because(cause))?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace = namespace.clone();
        }
        if let Some(user) = &self.impersonate {
            config.auth_info.impersonate = Some(user.clone());
        }
        if !self.impersonate_groups.is_empty() {
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        config.read_timeout = Some(SILENCE_LIMIT);
        Client::try_from(config).map_err(explain)
    }

    async fn load(&self) -> Result<Config> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        // In a pod without a kubeconfig, as in a CronJob that takes backups, kubectl uses the service account.
        let names_an_entry =
            self.context.is_some() || self.kubeconfig_cluster.is_some() || self.kubeconfig_user.is_some();
        let is_chosen = names_an_entry || self.kubeconfig.is_some() || std::env::var_os("KUBECONFIG").is_some();
        if kubeconfig.is_err()
            && !is_chosen
            && let Ok(config) = Config::incluster()
        {
            return Ok(config);
        }
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.kubeconfig_cluster.clone(),
            user: self.kubeconfig_user.clone(),
        };
        let kubeconfig = kubeconfig.map_err(|cause| Error::msg(cause.to_string()))?;
        Config::from_custom_kubeconfig(kubeconfig, &options).await.context("cannot use the kubeconfig")
    }
}

/// Gives an error of the client a short message and an exit code.
pub fn explain(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => match status.code {
            401 => Exit::Denied.because("Kubernetes does not accept the kubeconfig's credentials"),
            403 => Exit::Denied.because(&status.message),
            409 => Exit::Conflict.because(&status.message),
            429 | 500.. => Exit::Unavailable.because(&status.message),
            _ => Exit::Failed.because(&status.message),
        },
        kube::Error::Auth(cause) => Exit::Denied.because(format!("cannot log in to Kubernetes: {cause}")),
        kube::Error::Service(_) | kube::Error::HyperError(_) => {
            let error = Error::new(error);
            Exit::Unavailable.because(format!("cannot reach Kubernetes: {}", error.root_cause()))
        }
        other => Error::msg(other.to_string()),
    }
}

/// The HTTP status with which the API server has refused a request.
pub fn refusal_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// A verb on a resource of the core group, such as `delete` on `pods`, or `get` on `pods/exec`.
pub struct Permission {
    pub verb: &'static str,
    pub resource: &'static str,
    pub name: String,
}

impl Permission {
    /// Fails unless the user has this permission. This is for work that must not stop halfway.
    pub async fn require(self, client: &Client) -> Result<()> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = ResourceAttributes {
            namespace: Some(client.default_namespace().into()),
            verb: Some(self.verb.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            name: Some(self.name.clone()),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let question = SelfSubjectAccessReview { spec, ..Default::default() };
        let answer = Api::all(client.clone()).create(&Default::default(), &question).await.map_err(explain)?;
        if answer.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        Err(Exit::Denied.because(format!("you may not {} {} for {}", self.verb, self.resource, self.name)))
    }
}
