//! `Serialize` for the fields that are stored as packed bits. All other types derive it.

use serde::{Serialize, Serializer};

use crate::{Reference, Route, Routes};

impl Serialize for Reference {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(out)
    }
}

impl Serialize for Routes {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Lists {
            direct: Vec<Route>,
            by_driver: Vec<Route>,
        }
        let list = |wanted| self.iter().filter(|it| it.1 == wanted).map(|it| it.0).collect();
        Lists { direct: list(false), by_driver: list(true) }.serialize(out)
    }
}
