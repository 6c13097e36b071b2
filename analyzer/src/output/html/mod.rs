//! A report as one page that works offline. Its scripts draw what the page carries as JSON.

mod contents;
mod packing;

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use crate::report::Report;

const BODY: &str = include_str!("body.html");
const STYLE: &str = concat!(include_str!("style/colours.css"), include_str!("style/layout.css"));
/// One module: each file may use what the others declare.
const SCRIPT: &str = concat!(
    include_str!("scripts/words.js"),
    include_str!("scripts/elements.js"),
    include_str!("scripts/scene.js"),
    include_str!("scripts/axis.js"),
    include_str!("scripts/lens.js"),
    include_str!("scripts/shapes.js"),
    include_str!("scripts/crowd.js"),
    include_str!("scripts/rulers.js"),
    include_str!("scripts/steps.js"),
    include_str!("scripts/pinned.js"),
    include_str!("scripts/plot.js"),
    include_str!("scripts/tooltip.js"),
    include_str!("scripts/gestures.js"),
    include_str!("scripts/ranks.js"),
    include_str!("scripts/findings.js"),
    include_str!("scripts/coverage.js"),
    include_str!("scripts/main.js"),
);

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let hash = |text: &str| format!("'sha256-{}'", STANDARD.encode(Sha256::digest(text)));
    // Nothing can be loaded or sent, and no string can become markup.
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(SCRIPT),
        hash(STYLE)
    );
    // Only a `<` can end the element early, and JSON has none outside its strings.
    let contents = contents::of(report)?.to_string().replace('<', "\\u003c");
    write!(
        out,
        r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pinwatch</title>
<style>{STYLE}</style>
{BODY}<script type="application/json" id="contents">{contents}</script>
<script type="module">{SCRIPT}</script>
</html>
"#
    )
}
