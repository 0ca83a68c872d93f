//! A login, and where it was found.

/// Not `Debug`, so that it cannot end up in a message.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Secret {
    Password { user: String, password: String },
    Identity(String),
    Bearer(String),
}

impl Secret {
    pub fn size(&self) -> usize {
        match self {
            Self::Password { user, password } => user.len() + password.len(),
            Self::Identity(token) | Self::Bearer(token) => token.len(),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Credentials {
    pub secret: Secret,
    /// The file or variable that they came from.
    pub origin: String,
}

impl Credentials {
    pub fn size(&self) -> usize {
        self.secret.size() + self.origin.len()
    }
}
