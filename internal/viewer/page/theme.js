/** @import {Func} from './types.js' */

/** The colours that canvases take from the style sheet. */
export const ink = { page: '', panel: '', line: '', text: '', muted: '', accent: '', danger: '', label: '' };

const prefersDark = matchMedia('(prefers-color-scheme: dark)');
let reversed = false;
let isDark = false;
/** @type {Map<Func, string>} */
const colors = new Map();
/** @type {Map<string, number>} */
const moduleHues = new Map();

export function applyTheme() {
  isDark = prefersDark.matches !== reversed;
  document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
  const style = getComputedStyle(document.documentElement);
  for (const name of /** @type {(keyof typeof ink)[]} */ (Object.keys(ink))) ink[name] = style.getPropertyValue(`--${name}`);
  colors.clear();
  dispatchEvent(new Event('themechange'));
}

prefersDark.addEventListener('change', applyTheme);

export function toggleTheme() {
  reversed = !reversed;
  applyTheme();
}

/**
 * Gives each module a hue. Those with the most functions get the most distinct.
 * @param {Func[]} functions
 */
export function assignHues(functions) {
  const hues = [235, 55, 155, 320, 100, 10, 195, 280];
  /** @type {Map<string, number>} */
  const sizes = new Map();
  for (const { module } of functions) sizes.set(module, (sizes.get(module) ?? 0) + 1);
  [...sizes].sort((a, b) => b[1] - a[1]).forEach(([module], i) => moduleHues.set(module, hues[i % hues.length]));
}

/**
 * Returns a shade of the module's hue, which depends on the function's name.
 * @param {Func} func
 */
export function colorOf(func) {
  let color = colors.get(func);
  if (!color) {
    let hash = 2166136261;
    for (let i = 0; i < func.name.length; i++) hash = Math.imul(hash ^ func.name.charCodeAt(i), 16777619);
    const vary = (/** @type {number} */ shift) => ((hash >>> shift) & 255) / 255 - 0.5;
    const hue = (moduleHues.get(func.module) ?? 0) + 70 * vary(8);
    const lightness = (isDark ? 0.48 : 0.82) + 0.09 * vary(20);
    color = `oklch(${lightness.toFixed(3)} ${func.module ? 0.09 : 0} ${hue.toFixed(0)})`;
    colors.set(func, color);
  }
  return color;
}
