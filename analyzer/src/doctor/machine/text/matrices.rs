//! The matrices of pairs of GPUs.

use crate::doctor::machine::facts::Machine;

pub fn lines(machine: &Machine) -> Vec<String> {
    let count = machine.gpus.len();
    let mut lines = table("NVLinks and peer access", count, |from, to| {
        let links = machine.nvlinks.get(from, to).filter(|&links| links > 0);
        Some(match (links, machine.peer_access.get(from, to)) {
            (Some(links), Some(true)) => format!("NV{links}"),
            (Some(links), Some(false)) => format!("NV{links}:no"),
            (Some(links), None) => format!("NV{links}:?"),
            (None, granted) => if granted? { "yes" } else { "no" }.into(),
        })
    });
    for (access, copies) in [("on", &machine.peers_on), ("off", &machine.peers_off)] {
        for (figure, matrix) in [
            ("GB/s one way", &copies.one_way_gbs),
            ("GB/s both ways", &copies.both_ways_gbs),
            ("latency in µs", &copies.latency_us),
        ] {
            let cell = |from, to| matrix.figure(from, to).map(|figure| format!("{figure:.1}"));
            lines.extend(table(&format!("{figure}, peer access {access}"), count, cell));
        }
    }
    lines
}

/// The table is left out if no cell is known.
fn table(title: &str, count: usize, cell: impl Fn(usize, usize) -> Option<String>) -> Vec<String> {
    if !(0..count).any(|from| (0..count).any(|to| from != to && cell(from, to).is_some())) {
        return Vec::new();
    }
    let row = |label: String, text: &dyn Fn(usize) -> String| {
        (0..count).fold(format!("{label:>5}"), |line, to| line + &format!(" {:>7}", text(to)))
    };
    let rows = (0..count).map(|from| {
        row(from.to_string(), &|to| match from == to {
            true => "-".into(),
            false => cell(from, to).unwrap_or_else(|| "?".into()),
        })
    });
    [title.into(), row("GPU".into(), &|to| to.to_string())].into_iter().chain(rows).collect()
}
