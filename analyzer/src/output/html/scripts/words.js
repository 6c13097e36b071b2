// Numbers as the report words them.

function bytes(count) {
  const units = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.max(0, Math.floor(Math.log2(count) / 10));
  return count === 1 ? "1 byte" : `${+(count / 1024 ** power).toFixed(1)} ${units[power]}`;
}

function counted(count, noun) {
  const plural = noun.endsWith("s") ? "es" : "s";
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : plural}`;
}

function hex(address) {
  return `0x${address.toString(16)}`;
}

/** With enough digits to tell it from a time that is `resolution` nanoseconds away. */
function duration(nanoseconds, resolution = nanoseconds / 1000) {
  const [scale, unit] = nanoseconds >= 1e9 ? [1e9, "s"] : nanoseconds >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  const digits = Math.ceil(Math.log10(scale / Math.max(1, resolution)));
  return `${+(nanoseconds / scale).toFixed(clamp(digits, 0, 9))} ${unit}`;
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}
