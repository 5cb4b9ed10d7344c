//! The account of the operating system that the server runs as.

pub struct Account {
    /// The numeric id stands in for an account without a name, as is usual in a container.
    pub name: String,
    pub home: Option<String>,
}

impl Account {
    pub fn current() -> Self {
        let id = rustix::process::geteuid().as_raw().to_string();
        let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        for line in accounts.lines() {
            if let [name, _, listed_id, _, _, home, ..] = line.split(':').collect::<Vec<_>>()[..]
                && listed_id == id
            {
                return Self { name: name.into(), home: Some(home.into()) };
            }
        }
        Self { name: id, home: None }
    }
}
