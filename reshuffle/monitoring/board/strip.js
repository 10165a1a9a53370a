// Draws a strip: a grid of label codes that is read down each column, then left to right.

export const EMPTY = -1;
export const UNLABELLED = -2;
const GREY = "#969696";

/** Returns the strip that the server packed, which covers the slots from `start` up to `stop`. */
export function unpack({ depth, width, codes: packed }, start, stop) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const codes = Int32Array.from(width === 1 ? bytes : new Uint16Array(bytes.buffer), (n) => n + UNLABELLED);
  return { depth, codes, columns: codes.length / depth, start, length: Math.max(stop - start, codes.length) };
}

/** Returns the place in `strip.codes` of the cell over `slot`, `down` of the way from the top, or -1. */
export function cellAt(strip, slot, down) {
  const column = Math.floor(((slot - strip.start) / strip.length) * strip.columns);
  const row = Math.max(0, Math.min(Math.floor(down * strip.depth), strip.depth - 1));
  return column >= 0 && column < strip.columns ? column * strip.depth + row : -1;
}

export const colourOf = (code, colours) => colours[code] ?? GREY;

/** Draws the part of `strip` between the slots `from` and `to`. Only the label `picked`, if any, is solid. */
export function draw(canvas, strip, { from, to, colours, picked, batchSize, spell }) {
  const scale = devicePixelRatio;
  const width = (canvas.width = Math.round(canvas.clientWidth * scale));
  const height = (canvas.height = Math.round(canvas.clientHeight * scale));
  const pen = canvas.getContext("2d");
  const xOf = (slot) => Math.round(((slot - from) / (to - from)) * width);
  const slotsAColumn = strip.length / strip.columns;
  const cellWidth = (width / (to - from)) * slotsAColumn;
  const single = slotsAColumn === 1;
  pen.font = `${11 * scale}px system-ui, sans-serif`;
  pen.textAlign = "center";
  pen.textBaseline = "middle";

  for (let column = 0; column < strip.columns; column++) {
    const left = xOf(strip.start + column * slotsAColumn);
    const right = xOf(strip.start + (column + 1) * slotsAColumn) - (single && cellWidth > 8 * scale ? 1 : 0);
    if (right < 0 || left > width) continue;
    for (let row = 0; row < strip.depth; row++) {
      const code = strip.codes[column * strip.depth + row];
      if (code === EMPTY) continue;
      const [top, bottom] = [row, row + 1].map((edge) => Math.round((edge * height) / strip.depth));
      const colour = colourOf(code, colours);
      pen.globalAlpha = picked === null || picked === code ? 1 : 0.08;
      pen.fillStyle = picked === code ? getComputedStyle(canvas).color : colour;
      pen.fillRect(left, top, right - left, bottom - top);
      if (single && cellWidth > 13 * scale) write(pen, spell(column), left, right, height, pen.fillStyle);
    }
  }

  // A gap parts the batches, once they are wide enough to tell apart.
  if (single && batchSize > 1 && cellWidth * batchSize > 12 * scale) {
    for (let slot = Math.ceil(Math.max(from, 1) / batchSize) * batchSize; slot < to; slot += batchSize) {
      pen.clearRect(xOf(slot) - 2 * scale, 0, 4 * scale, height);
    }
  }
}

function write(pen, label, left, right, height, background) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(background.slice(at, at + 2), 16));
  const characters = [...label].slice(0, 60);
  let text = characters.join("");
  while (characters.length > 1 && pen.measureText(text).width > right - left - 6) {
    characters.pop();
    text = characters.join("") + (characters.length > 3 ? "…" : "");
  }
  pen.fillStyle = 0.3 * red + 0.59 * green + 0.11 * blue > 125 ? "#000" : "#fff";
  pen.fillText(text, (left + right) / 2, height / 2 + 1);
}
