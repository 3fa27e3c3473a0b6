"use strict";
// Elements are built from text nodes only, so nothing in the data can become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) if (value !== false) node.setAttribute(name, value);
  node.append(...children.flat(9).filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const data = JSON.parse(byId("data").textContent);
const cellsByName = new Map(data.cells.map((cell, index) => [JSON.stringify([cell.model, cell.target]), Object.assign(cell, { index })]));
const cellOf = (model, target) => cellsByName.get(JSON.stringify([model, target]));

const figures = (value) => (value == null ? "–" : Math.abs(value) < 1e-3 && value ? value.toExponential(1) : String(Number(value.toPrecision(3))));
const duration = (ms) => (Math.abs(ms) < 1 ? `${figures(ms * 1e3)} µs` : Math.abs(ms) < 1e3 ? `${figures(ms)} ms` : `${figures(ms / 1e3)} s`);
const digits = (ratio) => (ratio < 0.1 ? String(Number(ratio.toPrecision(2))) : ratio.toFixed(ratio < 100 ? 2 : 0));
const times = (ratio) => `${digits(ratio)}x`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const paragraph = (text, style = false) => text && html("p", { class: style }, text);
const part = (title, ...content) => content.flat(9).some(Boolean) && html("section", {}, html("h3", {}, title), content);
const folded = (title, ...content) => content.flat(9).some(Boolean) && html("details", {}, html("summary", {}, title), content);
const tag = (tone, word = tone) => html("span", { class: `tag ${tone}` }, `${data.marks[tone]} ${word}`);
const copyable = (text) => text && html("div", { class: "copyable" }, html("pre", {}, text), html("button", { type: "button", class: "copy" }, "Copy"));

function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return given.length > 0 && html("dl", {}, given.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

// Each field holds its column's name, which a narrow screen shows beside it.
function table(header, rows, total) {
  const line = (row) => html("tr", {}, row.map((value, place) => html("td", { "data-name": header[place] }, value)));
  return rows.length > 0 && html("table", { class: "listing" },
    html("thead", {}, html("tr", {}, header.map((name) => html("th", { scope: "col" }, name)))),
    html("tbody", {}, rows.map(line)), total && html("tfoot", {}, line(total)));
}

async function copy(button) {
  const block = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(block.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(block);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}
