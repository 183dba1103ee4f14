// CSS colours that follow the theme with no redraw. The names are those in theme.py.

export const color = (name) => `var(--tl-${name})`;

/** The paper with a share of a colour mixed in, from 0 to 1. The theme's ink is readable on it up to 0.55. */
export const tint = (name, share) => `color-mix(in srgb, ${color(name)} ${Math.round(100 * share)}%, ${color("paper")})`;
