//! Who may log in, and from where.

use std::net::IpAddr;

const GUEST: &str = "guest";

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
}

/// The broker's users: `guest`, with the password `guest`, from loopback only.
#[derive(Clone)]
pub struct Access;

impl Access {
    pub async fn authenticate(&self, credentials: &Credentials, from: IpAddr) -> Result<(), LoginError> {
        if credentials.user != GUEST || credentials.password != GUEST.as_bytes() {
            Err(LoginError::WrongCredentials)
        } else if !from.to_canonical().is_loopback() {
            Err(LoginError::NotLoopback)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn log_in(user: &str, password: &str, from: &str) -> Result<(), LoginError> {
        let credentials = Credentials { user: user.into(), password: password.into() };
        Access.authenticate(&credentials, from.parse().unwrap()).await
    }

    #[tokio::test]
    async fn guest_logs_in_from_loopback_only() {
        for from in ["127.0.0.1", "127.8.9.10", "::1", "::ffff:127.0.0.1"] {
            assert_eq!(log_in("guest", "guest", from).await, Ok(()), "{from}");
        }
        for from in ["192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert_eq!(log_in("guest", "guest", from).await, Err(LoginError::NotLoopback), "{from}");
        }
    }

    #[tokio::test]
    async fn any_other_name_or_password_is_refused() {
        for (user, password) in [("guest", ""), ("Guest", "guest"), ("admin", "guest")] {
            assert_eq!(log_in(user, password, "127.0.0.1").await, Err(LoginError::WrongCredentials));
        }
    }
}
