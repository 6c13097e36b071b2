// Makes elements and prepares canvases. Strings only ever become text nodes.

const FONT = "12px system-ui, sans-serif";

function byId(id) {
  return document.getElementById(id);
}

/** `name` is a tag, and classes after dots. Children that are null or false are left out. */
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  return fill(made, children);
}

function fill(parent, children) {
  parent.replaceChildren();
  for (const child of children.flat(2)) if (child) parent.append(child);
  return parent;
}

function currentColours() {
  const style = getComputedStyle(document.documentElement);
  const names = ["paper", "panel", "line", "ink", "faint", "first", "odd", "even", "registration", "stale", "release"];
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
}

/** Clears the canvas. The context that it returns counts in CSS pixels. */
function blank(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  return pen;
}

function line(pen, colour, width, points, dashes = []) {
  pen.strokeStyle = colour;
  pen.lineWidth = width;
  pen.setLineDash(dashes);
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
  pen.setLineDash([]);
}

function write(pen, text, x, y, colour, align = "left") {
  pen.fillStyle = colour;
  pen.textAlign = align;
  pen.fillText(text, x, y);
}
