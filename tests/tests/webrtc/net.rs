//! Three networks joined by veth: home, a router with a TURN server, and the runtime.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use colab_mcp_tests::{Network, World, eventually};

pub const HOME: &str = "10.1.0.2";
/// The router's address, as both sides know it.
pub const SERVER: &str = "192.0.2.1";
pub const USER: &str = "tester";
pub const PASSWORD: &str = "relay-password-1";
const PATH: &str = "/usr/sbin:/sbin:/usr/bin:/bin";

/// None of them has a way out of this machine.
pub struct Net {
    pub home: Host,
    pub router: Host,
    pub runtime: Host,
}

pub struct Host {
    pub network: Network,
    namespace: File,
}

impl Host {
    fn new() -> std::io::Result<Self> {
        let network = Network::new()?;
        let namespace = network.run(|| File::open("/proc/thread-self/ns/net"))?;
        Ok(Self { network, namespace })
    }

    /// By which another process can enter it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespace.as_raw_fd())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) {
        let mut shell = Command::new("/bin/sh");
        self.network.hold(shell.args(["-ec", script]).env("PATH", PATH));
        let done = shell.output().unwrap();
        assert!(done.status.success(), "{script}: {}", String::from_utf8_lossy(&done.stderr));
    }
}

impl Net {
    /// Needs root.
    pub fn new() -> std::io::Result<Self> {
        let net = Self { home: Host::new()?, router: Host::new()?, runtime: Host::new()? };
        net.router.sh(&format!("ip address add {SERVER} dev lo"));
        for (host, name, subnet) in [(&net.home, "home", 1), (&net.runtime, "runtime", 2)] {
            net.router.sh(&format!(
                "ip link add name {name} type veth peer name eth0 netns {}
                ip address add 10.{subnet}.0.1/24 dev {name}
                ip link set dev {name} up",
                host.path()
            ));
            host.sh(&format!(
                "ip address add 10.{subnet}.0.2/24 dev eth0
                ip link set dev eth0 up
                ip route add default via 10.{subnet}.0.1"
            ));
        }
        net.forward(true);
        Ok(net)
    }

    /// Opens or cuts the direct path. The router's own server stays in reach.
    pub fn forward(&self, on: bool) {
        self.router.sh(&format!("echo {} >/proc/sys/net/ipv4/ip_forward", u8::from(on)));
    }

    /// Slow enough for a test to act in the middle of a transfer.
    pub fn throttle(&self, on: bool) {
        for device in ["home", "runtime"] {
            self.router.sh(&match on {
                true => format!("tc qdisc add dev {device} root tbf rate 8mbit burst 32k limit 4m"),
                false => format!("tc qdisc del dev {device} root"),
            });
        }
    }

    /// Starts coturn, which ends with the world. Returns the authority behind its certificate.
    pub fn start_turn(&self, world: &World) -> PathBuf {
        let folder = world.root().join("turn");
        fs::create_dir(&folder).unwrap();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2";
        self.router.sh(&format!(
            "cd {}
            {new} -subj /CN=authority -keyout ca.key -out ca.pem
            {new} -subj /CN=relay -keyout relay.key -out relay.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=IP:{SERVER} -addext basicConstraints=CA:FALSE",
            folder.display()
        ));
        let settings = format!(
            "listening-ip={SERVER}\nrelay-ip={SERVER}\nrelay-threads=1\nno-cli\nno-dtls\n\
            lt-cred-mech\nrealm=test\nuser={USER}:{PASSWORD}\ncert=relay.pem\npkey=relay.key\n\
            userdb=users\npidfile=pid\nlog-file=stdout\n"
        );
        fs::write(folder.join("settings"), settings).unwrap();
        let mut server = world.command(Path::new("/usr/bin/turnserver"));
        server.arg("-c").arg(folder.join("settings")).current_dir(&folder);
        self.router.network.hold(server.stdout(Stdio::null()).stderr(Stdio::null()));
        let mut server = server.spawn().unwrap();
        std::thread::spawn(move || server.wait());
        eventually("coturn listens", || TcpStream::connect((SERVER, 5349)).is_ok());
        folder.join("ca.pem")
    }
}
