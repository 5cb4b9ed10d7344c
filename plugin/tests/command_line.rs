//! The binary, where no Kubernetes is needed. e2e/kubernetes/test_plugin.py has the rest.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

/// Runs the plugin with a kubeconfig whose API server is at `address`. Returns the exit code and standard error.
fn run(address: &str, arguments: &[&str]) -> (i32, String) {
    let kubeconfig = serde_json::json!({
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{address}")}}],
        "users": [{"name": "test", "user": {}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{kubeconfig}").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-zabra"));
    let output = command.args(arguments).env_clear().env("KUBECONFIG", file.path()).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// Starts an API server that answers its first requests as Kubernetes does for a path that it does not know.
fn api_server_without_the_crd() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(8) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let reply = "HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 19\r\n\r\n404 page not found\n";
            stream.write_all(reply.as_bytes()).unwrap();
        }
    });
    address
}

#[test]
fn a_missing_crd_is_named() {
    let address = api_server_without_the_crd();
    for arguments in [&["status"][..], &["status", "demo"]] {
        let (code, error) = run(&address, arguments);
        assert!(code == 2 && error.contains("lacks the CRD"), "{code}: {error}");
    }
}

#[test]
fn a_missing_context_or_kubeconfig_is_named() {
    let address = api_server_without_the_crd();
    for flag in ["--context", "--kubeconfig"] {
        let (code, error) = run(&address, &["status", flag, "misspelt"]);
        assert!(code == 2 && error.contains("misspelt"), "{code}: {error}");
    }
}
