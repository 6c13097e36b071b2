//! A value for each ordered pair of GPUs.

use serde::{Deserialize, Serialize};

/// Rows are sources and columns destinations. A cell that is null or missing is unknown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Matrix<T>(Vec<Vec<Option<T>>>);

impl<T: Copy> Matrix<T> {
    pub fn get(&self, from: usize, to: usize) -> Option<T> {
        *self.0.get(from)?.get(to)?
    }

    pub fn set(&mut self, from: usize, to: usize, value: T) {
        let size = self.0.len().max(from + 1).max(to + 1);
        self.0.resize(size, Vec::new());
        self.0.iter_mut().for_each(|row| row.resize(size, None));
        self.0[from][to] = Some(value);
    }

    pub fn set_both(&mut self, a: usize, b: usize, value: T) {
        self.set(a, b, value);
        self.set(b, a, value);
    }
}

impl Matrix<f64> {
    pub fn figure(&self, from: usize, to: usize) -> Option<f64> {
        plausible(self.get(from, to))
    }
}

/// No rate or time is zero or negative, so such a figure counts as unknown.
pub fn plausible(figure: Option<f64>) -> Option<f64> {
    figure.filter(|figure| figure.is_normal() && *figure > 0.0)
}
