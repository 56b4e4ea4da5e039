//! Finds replicas, and opens one authenticated connection to one of them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use futures_util::future::join_all;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use tenure_io::os;
use tenure_io::wire::{self, Wire};
use tenure_protocol::frames::{ALPN, AUDIENCE, CA_NAME, Ground, Hello, Message, SERVER_NAME, Welcome};
use tenure_protocol::keys::limits::LARGEST_FRAME;
use tenure_protocol::{AgentId, LockName};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, AlertDescription, ClientConfig, RootCertStore};

use super::{Config, Error};

/// Allows for one lost SYN. After that, a new attempt is quicker than waiting for the kernel to resend again.
const CONNECT_DEADLINE: Duration = Duration::from_millis(1500);
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// A replica that has shaken hands is alive, and answers within its own deadlines, which a slow API server lengthens.
const WELCOME_DEADLINE: Duration = Duration::from_mins(1);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(6);
/// Lets all the bids of a process that lose a replica together share one query.
const LOOKUP_FRESH: Duration = Duration::from_millis(200);
/// A process with many bids that dialled all at once would starve its own heartbeats, and finish no
/// handshake before all had timed out.
const DIALS_PER_ADDRESS: usize = 16;
/// Requests for keys beyond this wait in the member, where its heartbeats can overtake them.
const MOST_UNSENT: u32 = 16 * 1024;
const MAX_TOKEN: usize = wire::MAX_HELLO - 1024;
const CHECK_CONTROLLER: &str = "check that Tenure is running, and the address in --controller";

pub type Connection = Wire<TlsStream<TcpStream>>;
pub type Lookup = Result<Vec<SocketAddr>, Error>;

/// Who dials, and for what.
#[derive(Clone)]
pub struct Caller {
    pub lock: LockName,
    pub agent: AgentId,
    pub observe: bool,
    pub keys: bool,
    pub command: bool,
}

impl Caller {
    /// A caller with a new, random name.
    pub fn new(lock: &str) -> Self {
        // Not `rand`: in the static binary that reads /dev/random, which an empty image lacks.
        let random = ring::rand::generate::<[u8; 8]>(&SystemRandom::new()).expect("the kernel has getrandom");
        Self {
            lock: lock.into(),
            agent: hex::encode(random.expose()).into(),
            observe: false,
            keys: false,
            command: false,
        }
    }
}

pub struct Dialer {
    installation: Arc<Installation>,
    token_file: PathBuf,
    ticket: Mutex<Option<String>>,
}

/// What the agents of every pod have in common.
struct Installation {
    controllers: Vec<String>,
    lookup: tokio::sync::Mutex<Option<(Instant, Lookup)>>,
    ca_file: PathBuf,
    trust: Mutex<Option<(Vec<u8>, TlsConnector)>>,
    dialing: Mutex<BTreeMap<SocketAddr, Weak<Semaphore>>>,
}

impl Dialer {
    pub fn new(Config { controllers, token_file, ca_file }: Config) -> Self {
        let installation = Installation {
            controllers,
            lookup: None.into(),
            ca_file,
            trust: None.into(),
            dialing: Mutex::default(),
        };
        Self { installation: Arc::new(installation), token_file, ticket: None.into() }
    }

    pub fn with_token_file(&self, token_file: PathBuf) -> Self {
        Self { installation: self.installation.clone(), token_file, ticket: None.into() }
    }

    pub async fn look_up(&self) -> Lookup {
        let mut latest = self.installation.lookup.lock().await;
        match &*latest {
            Some((at, lookup)) if at.elapsed() < LOOKUP_FRESH => lookup.clone(),
            _ => {
                let lookup = resolve(&self.installation.controllers).await;
                latest.insert((Instant::now(), lookup)).1.clone()
            }
        }
    }

    pub async fn dial(&self, address: SocketAddr, caller: Caller) -> Result<(Connection, Welcome), Error> {
        let _turn = self.installation.turns(address).acquire_owned().await;
        let (connector, hello) = (self.installation.connector()?, self.hello(caller)?);
        let exchange = async {
            let socket = timeout(CONNECT_DEADLINE, TcpStream::connect(address)).await??;
            wire::tune(&socket)?;
            if hello.keys {
                os::limit_unsent(&socket, MOST_UNSENT)?;
            }
            let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
            let mut wire = Wire::new(timeout(HANDSHAKE_DEADLINE, connector.connect(name, socket)).await??);
            wire.queue(&hello)?;
            let answer = timeout(WELCOME_DEADLINE, wire.receive()).await??;
            Ok((wire, answer))
        };
        match exchange.await.map_err(|error| self.explain(address, &error))? {
            (_, Message::Welcome(welcome)) if hello.keys && !welcome.keys => Err(Error::Unavailable(
                format!("the controller at {address} is of a release that has no keys; upgrade it"),
            )),
            (mut wire, Message::Welcome(welcome)) => {
                if welcome.keys {
                    wire.enlarge(LARGEST_FRAME);
                }
                *self.ticket.lock() = Some(welcome.ticket.clone());
                Ok((wire, welcome))
            }
            (_, Message::Refusal(refusal)) => Err(match refusal.ground {
                Ground::Misconfigured => Error::Misconfigured(refusal.message),
                Ground::Unauthenticated => Error::Refused(refusal.message),
                Ground::Unavailable => Error::Unavailable(refusal.message),
            }),
            _ => Err(self.explain(address, &io::ErrorKind::InvalidData.into())),
        }
    }

    fn hello(&self, Caller { lock, agent, observe, keys, command }: Caller) -> Result<Hello, Error> {
        let ticket = self.ticket.lock().clone();
        let token = fs::read_to_string(&self.token_file).and_then(|token| match token.trim() {
            token if token.len() > MAX_TOKEN => Err(io::ErrorKind::FileTooLarge.into()),
            token => Ok(token.to_owned()),
        });
        match token {
            Err(error) if ticket.is_none() => Err(Error::Refused(format!(
                "cannot read the token {}: {error}; mount a projected serviceAccountToken with audience \
                 \"{AUDIENCE}\" there, or set --token-file",
                self.token_file.display()
            ))),
            token => {
                Ok(Hello { lock, agent, observe, keys, command, token: token.unwrap_or_default(), ticket })
            }
        }
    }

    fn explain(&self, address: SocketAddr, error: &io::Error) -> Error {
        Error::Unavailable(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => format!(
                "the CA in {} does not vouch for the controller ({why}); use ca.crt from the ConfigMap \
                 {CA_NAME} in this pod's namespace",
                self.installation.ca_file.display()
            ),
            Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => format!(
                "{address} does not speak this agent's protocol; check the address in --controller, and use \
                 an agent of the controller's version"
            ),
            _ => format!("cannot reach the controller at {address}: {error}; {CHECK_CONTROLLER}"),
        })
    }
}

impl Installation {
    /// One queue for each address, so that a replica that hangs does not hold up the others.
    fn turns(&self, address: SocketAddr) -> Arc<Semaphore> {
        let mut dialing = self.dialing.lock();
        dialing.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(DIALS_PER_ADDRESS));
            dialing.retain(|_, turns| turns.strong_count() > 0);
            dialing.insert(address, Arc::downgrade(&turns));
            turns
        })
    }

    /// Trusts what the CA file holds now or, while that is unusable, what it held last.
    fn connector(&self) -> Result<TlsConnector, Error> {
        let pem = fs::read(&self.ca_file);
        let mut trust = self.trust.lock();
        let reread = pem.and_then(|pem| match &*trust {
            Some((known, connector)) if *known == pem => Ok(connector.clone()),
            _ => connector_for(&pem).map(|connector| trust.insert((pem, connector)).1.clone()),
        });
        reread.or_else(|error| {
            trust.as_ref().map(|(_, connector)| connector.clone()).ok_or_else(|| {
                Error::Unavailable(format!(
                    "cannot read the CA {}: {error}; mount the ConfigMap {CA_NAME} there, which appears once \
                     the namespace has an Agent or Keys lock, or set --ca-file",
                    self.ca_file.display()
                ))
            })
        })
    }
}

fn connector_for(pem: &[u8]) -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
    if roots.is_empty() {
        return Err(io::Error::other("it holds no PEM certificate"));
    }
    let mut tls = ClientConfig::builder_with_provider(wire::cryptography())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.resumption = Resumption::disabled();
    tls.max_fragment_size = Some(wire::MAX_RECORD);
    Ok(Arc::new(tls).into())
}

async fn resolve(controllers: &[String]) -> Lookup {
    let queries = controllers.iter().map(|name| timeout(LOOKUP_DEADLINE, lookup_host(name.as_str())));
    let (mut found, mut failure) = (Vec::new(), "no controller is named".to_owned());
    for (name, answer) in controllers.iter().zip(join_all(queries).await) {
        match answer.unwrap_or_else(|late| Err(late.into())) {
            Ok(addresses) => found.extend(addresses),
            Err(error) => failure = format!("cannot resolve the controller's address {name}: {error}"),
        }
    }
    if found.is_empty() {
        Err(Error::Unavailable(format!("{failure}; {CHECK_CONTROLLER}")))
    } else {
        Ok(found)
    }
}
