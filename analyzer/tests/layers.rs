//! Checks that each crate's top-level modules import only the layers below them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A crate's sources, and its layers from the bottom up. A name is a folder or a single file.
/// Modules of one layer may not import each other. `lib.rs` and `main.rs` are above all layers.
const CRATES: &[(&str, &str)] = &[
    (
        "analyzer/src",
        "report < libraries symbols < input < model < rules < memory launch < timeline \
         < analysis < gate < output < doctor < commands",
    ),
    ("interposer/src", "os < dispatch < host < session < guard < hooks"),
    (
        "tracker/src",
        "host < log < memory transfers < streams accounting < checks repair < tracker upgrade",
    ),
];

#[test]
fn every_crate_keeps_to_its_layers() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for (sources, layers) in CRATES {
        let problems = check(&workspace.join(sources), layers);
        assert!(problems.is_empty(), "in {sources}:\n{}", problems.join("\n"));
    }
}

fn check(sources: &Path, layers: &str) -> Vec<String> {
    let height =
        |name: &str| layers.split('<').position(|it| it.split_whitespace().any(|it| it == name));
    let mut absent: BTreeSet<&str> = layers.split_whitespace().filter(|&it| it != "<").collect();
    let mut problems = Vec::new();
    for path in rust_files(sources) {
        let file = path.strip_prefix(sources).unwrap().to_str().unwrap();
        if ["lib.rs", "main.rs"].contains(&file) {
            continue;
        }
        let module = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/');
        let module: Vec<String> = module.map(String::from).collect();
        absent.remove(module[0].as_str());
        let Some(own) = height(&module[0]) else {
            problems.push(format!("{file} is in no layer"));
            continue;
        };
        let mut imported = BTreeSet::new();
        scan(fs::read_to_string(&path).unwrap().parse().unwrap(), &module, &mut imported);
        // A name that is no layer is an item of the crate's root, which could re-export anything.
        imported.retain(|name| *name != module[0] && height(name).is_none_or(|it| it >= own));
        problems.extend(imported.iter().map(|name| format!("{file} imports crate::{name}")));
    }
    problems.extend(absent.iter().map(|name| format!("the layer {name} has no file")));
    problems
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.to_owned()));
    }
    let entries: BTreeSet<_> = fs::read_dir(path).unwrap().map(|it| it.unwrap().path()).collect();
    entries.iter().flat_map(|entry| rust_files(entry)).collect()
}

/// Collects the top-level name that each path in `module` leads to, also inside macros.
fn scan(code: TokenStream, module: &[String], imported: &mut BTreeSet<String>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let mut rest = &tokens[..];
    loop {
        rest = match rest {
            [] => return,
            [keyword, name, TokenTree::Group(body), rest @ ..] if is(keyword, "mod") => {
                scan(body.stream(), &[module, &[name.to_string()]].concat(), imported);
                rest
            }
            [first, colon, second, ..]
                if ["crate", "super", "self"].iter().any(|it| is(first, it))
                    && is(colon, ":")
                    && is(second, ":") =>
            {
                follow(rest, module, imported)
            }
            [TokenTree::Group(group), rest @ ..] => {
                scan(group.stream(), module, imported);
                rest
            }
            [_, rest @ ..] => rest,
        }
    }
}

/// Follows a path from `module` until its top-level name is known. Returns the tokens after that.
fn follow<'t>(
    path: &'t [TokenTree],
    module: &[String],
    imported: &mut BTreeSet<String>,
) -> &'t [TokenTree] {
    match path {
        [] => path,
        [first, rest @ ..] if is(first, "crate") => follow(rest, &[], imported),
        [first, rest @ ..] if is(first, "super") => {
            follow(rest, &module[..module.len().saturating_sub(1)], imported)
        }
        [first, rest @ ..] if is(first, "self") || is(first, ":") => follow(rest, module, imported),
        [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
            let items: Vec<TokenTree> = group.stream().into_iter().collect();
            items.split(|it| is(it, ",")).for_each(|item| _ = follow(item, module, imported));
            rest
        }
        [first, rest @ ..] => {
            imported.insert(module.first().cloned().unwrap_or_else(|| first.to_string()));
            rest
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    matches!(token, TokenTree::Ident(_) | TokenTree::Punct(_)) && token.to_string() == text
}

/// The problems of a small crate in which `file` holds `code`.
fn problems_with(file: &str, code: &str) -> Vec<String> {
    let sources = tempfile::tempdir().unwrap();
    let others =
        ["lib.rs", "low.rs", "left/mod.rs", "right/mod.rs", "top/mod.rs"].map(|it| (it, ""));
    for (file, code) in others.into_iter().chain([(file, code)]) {
        let path = sources.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, code).unwrap();
    }
    check(sources.path(), "low < left right < top")
}

#[test]
fn an_import_from_above_or_beside_fails_however_it_is_written() {
    for (file, code, name) in [
        ("left/a.rs", "use crate::top::Thing;", "top"),
        ("left/a.rs", "use crate::right;", "right"),
        ("left/a.rs", "use crate::{low::{x, y}, top::z as w};", "top"),
        ("left/a.rs", "fn f() { g(crate::top::VALUE) }", "top"),
        ("left/a.rs", "macro_rules! m { () => { $crate::top::f() } }", "top"),
        ("left/a.rs", "use super::super::top;", "top"),
        ("left/a.rs", "use super::{b, super::top::Thing};", "top"),
        ("left/mod.rs", "use super::top;", "top"),
        ("left/mod.rs", "mod tests { use super::super::top; }", "top"),
        ("low.rs", "use self::super::left;", "left"),
        ("left/a.rs", "use crate::Reexported;", "Reexported"),
        ("left/a.rs", "use crate::*;", "*"),
    ] {
        assert_eq!(problems_with(file, code), [format!("{file} imports crate::{name}")], "{code}");
    }
}

#[test]
fn imports_from_below_or_within_pass_and_so_does_text() {
    for (file, code) in [
        ("left/a.rs", "use crate::{left::b, low}; use super::top; pub(super) fn f(self: Self) {}"),
        ("left/deep/a.rs", "use super::super::top;"),
        ("left/mod.rs", "mod tests { use super::*; }"),
        ("left/a.rs", "/// [`crate::top`]\nconst A: &str = \"crate::top\"; // crate::top"),
        ("lib.rs", "use crate::top;"),
    ] {
        assert_eq!(problems_with(file, code), [""; 0], "{code}");
    }
}

#[test]
fn the_table_must_list_exactly_the_modules_that_exist() {
    assert_eq!(problems_with("loose.rs", ""), ["loose.rs is in no layer"]);
    assert_eq!(problems_with("new/mod.rs", ""), ["new/mod.rs is in no layer"]);
    assert_eq!(check(tempfile::tempdir().unwrap().path(), "gone"), ["the layer gone has no file"]);
}
