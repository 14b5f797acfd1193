//! Who may log in, and from where. What a user may then do is the engine's to say.

mod hasher;
pub mod password;

use std::net::IpAddr;
use std::sync::Arc;

use self::hasher::Hasher;
use self::password::{Algorithm, Hash, HashError};
use crate::engine::settings::User;
use crate::node::{Handle, Stopped};

const WELL_KNOWN_PASSWORD: &str = "guest";

/// A name and password as a client gave them. Not `Debug`, so that it cannot reach a log.
pub struct Credentials {
    pub user: String,
    pub password: Vec<u8>,
}

/// Why a login failed. This is for the log: a client is told only that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("wrong user name or password")]
    WrongCredentials,
    #[error("this user may connect from loopback only")]
    NotLoopback,
    #[error("the broker is stopping")]
    Stopping,
}

#[derive(Debug, thiserror::Error)]
pub enum BootstrapError {
    #[error("cannot create the first user: {0}")]
    Hash(#[from] HashError),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

#[derive(Clone)]
pub struct Access {
    node: Handle,
    loopback_users: Arc<[String]>,
    hasher: Arc<Hasher>,
}

impl Access {
    /// `loopback_users` may log in from this machine only.
    pub fn new(node: Handle, loopback_users: Vec<String>) -> Self {
        Self { node, loopback_users: loopback_users.into(), hasher: Arc::new(Hasher::start()) }
    }

    /// Gives a new data directory its first administrator and virtual host, and says whether it was new.
    pub async fn bootstrap(&self, user: &str, password: &str, vhost: &str) -> Result<bool, BootstrapError> {
        if !self.node.peek(|engine| engine.is_new()).await? {
            return Ok(false);
        }
        // A slow hash cannot protect a password that everyone knows, and RabbitMQ can read this one.
        let algorithm = if password == WELL_KNOWN_PASSWORD { Algorithm::Sha256 } else { Algorithm::Argon2id };
        let hash = self.hash(algorithm, password).await?;
        let administrator = User {
            password_hash: hash.encoded(),
            hashing_algorithm: algorithm.name().to_owned(),
            tags: vec!["administrator".to_owned()],
            ..User::default()
        };
        let (user, vhost) = (user.to_owned(), vhost.to_owned());
        self.node.call(move |engine| engine.bootstrap(&user, administrator, &vhost)).await?;
        Ok(true)
    }

    /// Returns the user's tags.
    pub async fn authenticate(&self, credentials: &Credentials, from: IpAddr) -> Result<Vec<String>, LoginError> {
        let user = self.admit(&credentials.user, from).await?;
        let hash = Algorithm::named(&user.hashing_algorithm)
            .and_then(|algorithm| Hash::parse(algorithm, &user.password_hash))
            .unwrap_or(Hash::NONE);
        let matches = self.hasher.verify(&credentials.user, hash, &credentials.password).await;
        matches.then_some(user.tags).ok_or(LoginError::WrongCredentials)
    }

    /// For a user whom a client certificate names.
    pub async fn authenticate_external(&self, user: &str, from: IpAddr) -> Result<Vec<String>, LoginError> {
        self.admit(user, from).await.map(|user| user.tags)
    }

    pub async fn hash(&self, algorithm: Algorithm, password: &str) -> Result<Hash, HashError> {
        self.hasher.hash(algorithm, password.into()).await
    }

    async fn admit(&self, name: &str, from: IpAddr) -> Result<User, LoginError> {
        if is_confined(&self.loopback_users, name, from) {
            return Err(LoginError::NotLoopback);
        }
        let name = name.to_owned();
        let user = self.node.peek(move |engine| engine.users().get(&name).cloned()).await;
        user.map_err(|_| LoginError::Stopping)?.ok_or(LoginError::WrongCredentials)
    }
}

fn is_confined(loopback_users: &[String], name: &str, from: IpAddr) -> bool {
    !from.to_canonical().is_loopback() && loopback_users.iter().any(|user| user == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loopback_user_is_refused_from_elsewhere_and_nobody_else_is() {
        let confined = |name, from: &str| is_confined(&["guest".to_owned()], name, from.parse().unwrap());
        for from in ["127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1"] {
            assert!(!confined("guest", from), "{from}");
        }
        for from in ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(confined("guest", from) && !confined("admin", from), "{from}");
        }
    }
}
