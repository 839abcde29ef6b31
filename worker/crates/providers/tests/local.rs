//! The local provider's races, which the tools above it cannot bring about.
#![cfg(unix)]

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use colab_mcp_providers::{Provider, open, settings};
use model::AllocationRequest;

/// Releases whatever a failed test leaves running.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A provider that shares only the disk with the others, as another process would.
    fn provider(&self) -> Arc<dyn Provider> {
        let python =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../target/python/current/bin/python");
        assert!(python.exists(), "run scripts/setup first");
        let lookup =
            |name: &str| (name == "COLAB_MCP_PYTHON").then(|| python.display().to_string());
        let settings = settings::parse(self.0.path().to_owned(), Duration::ZERO, &lookup).unwrap();
        open("local", &Arc::new(settings)).unwrap()
    }

    fn request(&self) -> AllocationRequest {
        let hardware = self.provider().facts().default_hardware.clone();
        AllocationRequest {
            session: "test".to_owned(),
            hardware,
            root: None,
            project: Default::default(),
            options: Default::default(),
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let provider = self.provider();
        let release_all = async move {
            for runtime in provider.list().await.unwrap().runtimes {
                provider.release(&runtime.endpoint).await.unwrap();
            }
        };
        let _ =
            std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(release_all))
                .join();
    }
}

#[tokio::test]
async fn one_key_gives_one_server_however_many_ask() {
    let machine = Machine::new();
    let (key, request) = (base::random_id(), machine.request());
    let (one, other) = (machine.provider(), machine.provider());
    assert_eq!(one.find(&key, &request).await.unwrap(), None);

    let (first, second) = tokio::join!(
        one.allocate(&key, &request, &|_| ()),
        other.allocate(&key, &request, &|_| ())
    );
    let runtime = first.unwrap();
    assert_eq!(second.unwrap(), runtime);
    assert_eq!(other.list().await.unwrap().runtimes, std::slice::from_ref(&runtime));
    jupyter::Client::new(&runtime.server).start_kernel().await.unwrap();

    other.release(&runtime.endpoint).await.unwrap();
    assert!(jupyter::Client::new(&runtime.server).check().await.is_err());
    assert_eq!(one.find(&key, &request).await.unwrap(), None);
    one.release(&runtime.endpoint).await.unwrap();
}

#[tokio::test]
async fn a_dropped_allocation_is_found_by_its_key() {
    let machine = Machine::new();
    let (key, request, provider) = (base::random_id(), machine.request(), machine.provider());
    // Nothing yields before the launch, so one poll gets just past it.
    tokio::select! {
        biased;
        _ = provider.allocate(&key, &request, &|_| ()) => panic!("Jupyter started in no time"),
        () = std::future::ready(()) => {}
    }
    let found = machine.provider().find(&key, &request).await.unwrap().unwrap();
    jupyter::Client::new(&found.server).check().await.unwrap();
    assert_eq!(provider.list().await.unwrap().runtimes, [found]);
}
